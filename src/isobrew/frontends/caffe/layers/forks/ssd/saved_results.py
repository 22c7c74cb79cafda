"""DetectionOutput's save_output_param: a test set's detections, in the files that each challenge's tools read."""

import json
import os
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from isobrew.errors import Error, ModelWarning, passing_timeouts, require
from isobrew.files import atomic_write
from isobrew.frontends.caffe.formats.label_map import read_label_map
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.log import log
from isobrew.ir.types import Array

from .picture_list import PictureCounter, check_resizing, in_pixels, read_pictures

FORMATS = ("VOC", "COCO", "ILSVRC")
_NOT_IN_FILE_NAMES = re.compile(r'[\x00-\x1f/\\:*?"<>|]')


class _Detection(NamedTuple):
    picture: str
    label: int
    score: float
    box: list[float]  # x, y, width and height, in pixels to two decimals

    def __str__(self) -> str:
        """The score and the corners. As in SSD, the start and the size are each truncated."""
        x, y, width, height = map(int, self.box)
        return f"{self.score:g} {x} {y} {x + width} {y + height}"


def warn_unsaved(layer: str, cause: object) -> None:
    """Never an error: published definitions name their authors' folders, and training should outlive a full disk."""
    warnings.warn(
        f'layer "{layer}": its results are not saved (save_output_param): {cause}', ModelWarning, stacklevel=2
    )


def _read_names(path: str) -> dict[int, str]:
    items = read_label_map(path)
    names = {item.label: item.name for item in items}
    require(len(names) == len(items), f"{path}: a label appears twice")
    return names


def _id(name: str) -> int | str:
    return int(name) if re.fullmatch(r"-?[0-9]{1,100}", name) else name


class SavedResults:
    """Collects rows, and writes the files anew each time that the last test picture has been seen."""

    def __init__(self, layer: str, settings: Message, labels: list[int]) -> None:
        self._layer, self._settings, kind = layer, settings, settings.output_format
        require(kind in FORMATS, f'unknown output_format "{kind}": use one of {", ".join(FORMATS)}')
        require(settings.label_map_file and settings.name_size_file, "give a label_map_file and a name_size_file")
        require("\0" not in settings.output_directory, "a folder's name cannot hold a null character")
        check_resizing(settings.resize_param)
        names, pictures = _read_names(settings.label_map_file), read_pictures(settings.name_size_file)
        for label in labels:
            require(names.get(label), f"{settings.label_map_file}: class {label} has no name")
        self._names = {label: names[label] for label in labels}
        paths = {os.path.normcase(self._path(name, ".txt")) for name in self._names.values()}
        require(
            kind != "VOC" or len(paths) == len(labels), f"{settings.label_map_file}: two classes would share a file"
        )
        count = settings.num_test_image if settings.HasField("num_test_image") else len(pictures)
        require(
            0 < count <= len(pictures),
            f"num_test_image is {count}, and {settings.name_size_file} lists {len(pictures)} pictures",
        )
        self._pictures, self.counter = pictures[:count], PictureCounter()
        self._held: dict[int, tuple[int, Array]] = {}  # by picture: the epoch in which it was last seen, and its rows

    def add(self, batch: list[Array]) -> None:
        """Takes the rows of each picture of a batch."""
        count = len(self._pictures)
        for place, rows in zip(self.counter.take(len(batch)), batch, strict=True):
            epoch, index = divmod(place, count)
            self._held[index] = epoch, rows.astype(np.float32)
            if index < count - 1:
                continue
            if sum(seen == epoch for seen, _ in self._held.values()) == count:
                self._write()
            else:
                log(
                    f"{self._layer}: no results are saved this time, as this run has not seen all {count} test pictures"
                )

    def _path(self, name: str, ending: str) -> str:
        file_name = _NOT_IN_FILE_NAMES.sub("_", f"{self._settings.output_name_prefix}{name}{ending}")
        return os.path.join(self._settings.output_directory, file_name)

    def _detections(self, label: int | None = None) -> Iterator[_Detection]:
        for index, picture in enumerate(self._pictures):
            rows = self._held[index][1]
            if len(rows := rows if label is None else rows[rows[:, 1] == label]):
                with np.errstate(all="ignore"):
                    boxes = np.nan_to_num(in_pixels(rows[:, 3:], picture, self._settings.resize_param))
                boxes[:, 2:] -= boxes[:, :2]
                hundredths = (boxes * 100).astype(np.float64)
                rounded = np.trunc(hundredths + np.copysign(0.5, hundredths)) / 100
                for (found, score), box in zip(rows[:, 1:3].tolist(), rounded.tolist(), strict=True):
                    yield _Detection(picture.name, int(found), score, box)

    def _coco_lines(self) -> Iterator[str]:
        yield "["
        for number, (picture, label, score, box) in enumerate(self._detections()):
            entry = {"image_id": _id(picture), "category_id": _id(self._names[label]), "bbox": box}
            yield ("," if number else " ") + json.dumps(entry | {"score": float(f"{score:.9g}")})
        yield "]"

    def _files(self) -> Iterator[tuple[str, Iterator[str]]]:
        """Each one's path and lines."""
        if self._settings.output_format == "VOC":
            for label, name in self._names.items():
                yield self._path(name, ".txt"), (f"{each.picture} {each}" for each in self._detections(label))
        elif self._settings.output_format == "COCO":
            yield self._path("", ".json"), self._coco_lines()
        else:
            yield self._path("", ".txt"), (f"{each.picture} {each.label} {each}" for each in self._detections())

    def _write(self) -> None:
        try:
            with passing_timeouts():
                self._make_folder()
                for path, lines in self._files():
                    with atomic_write(path) as file:
                        file.writelines(f"{line}\n".encode(errors="surrogateescape") for line in lines)
        except Error as error:
            warn_unsaved(self._layer, error)

    def _make_folder(self) -> None:
        folder = self._settings.output_directory
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise Error(f"{folder}: cannot make the folder: {error.strerror}") from error
