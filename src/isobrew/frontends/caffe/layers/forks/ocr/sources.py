"""caffe_ocr's Data and ImageData, whose records each have a row of labels."""

import re

import numpy as np

from isobrew.errors import InputError
from isobrew.frontends.caffe.data.datums import DatumSource
from isobrew.frontends.caffe.data.image_list import ImageListSource
from isobrew.frontends.caffe.data.lists import read_lines
from isobrew.frontends.caffe.data.source import RandomStream, Source
from isobrew.frontends.caffe.data.transform import Transform
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import namesake
from isobrew.frontends.caffe.layers.sources.files import Data, ImageData
from isobrew.ir.types import Array

REVERSED_LABELS = re.compile(r"(?:[0-9]{1,9}[-+]?\s+)+")  # from the line's end, where they need no search


def _row(labels: list[int], width: int) -> Array:
    if len(labels) != width:
        raise InputError(f"it has {len(labels)} labels, but the first record read has {width}; pad with blanks")
    return np.array(labels, np.float32).reshape(-1, 1, 1)


class DatumRows(DatumSource):
    _width: int | None = None

    def __init__(self, settings: Message, transform: Transform, stream: RandomStream) -> None:
        super().__init__(settings, transform, stream)
        self.shapes()  # so that the first record sets the width, whichever batch is read first

    def label(self, datum: Message, stored: bytes) -> Array:
        labels = list(pb.DatumLabels.FromString(stored).label)
        if self._width is None:
            self._width = len(labels)
        return _row(labels, self._width)


class ImageListRows(ImageListSource):
    def __init__(self, settings: Message, transform: Transform, stream: RandomStream) -> None:
        super().__init__(settings, transform, stream)
        self._names = []
        rows: list[Array] = []
        for number, line in read_lines(settings.source):
            try:
                if not (match := REVERSED_LABELS.match(line[::-1])):
                    raise InputError(f'expected a file name and whole numbers, not "{line:.200}"')
                labels = [int(word) for word in line[-match.end() :].split()]
                rows.append(_row(labels, len(rows[0]) if rows else len(labels)))
            except InputError as error:
                raise InputError(f"{settings.source}, line {number}: {error}") from None
            self._names.append(line[: -match.end()])
        self._labels = np.stack(rows)  # type: ignore[assignment]


@namesake("Data", Fork.OCR)
class SequenceData(Data):
    """Images, and labels (N, L, 1, 1), from Datums that repeat their label field."""

    def open(self, settings: Message, stream: RandomStream) -> Source:
        return DatumRows(settings, self.transform(stream), stream)


@namesake("ImageData", Fork.OCR)
class SequenceImageData(ImageData):
    """Images, and labels (N, L, 1, 1), from lines of a file name and L labels."""

    def open(self, settings: Message, stream: RandomStream) -> Source:
        return ImageListRows(settings, self.transform(stream), stream)
