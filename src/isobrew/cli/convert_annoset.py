"""`convert_annoset`: SSD's tool for making a database from a list of pictures and their objects."""

import os
import unicodedata
from typing import Any

import click
import numpy as np

from isobrew.errors import InputError, error_context
from isobrew.frontends.caffe.data.lists import as_saved, read_lines
from isobrew.frontends.caffe.formats import prototxt
from isobrew.frontends.caffe.formats.label_map import read_label_map
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.pictures.images import decode, encode
from isobrew.pictures.resizing import resize

from .annotations import READERS, Annotations, read_annotations, split_pair
from .image_sets import SIZE, ImageSet, image_set_options, labelled_entries, read_picture

SOURCE = "convert_annoset.cpp", (119, 122, 125, 195, 201)
SAME_TYPE = {"jpeg": "jpg", "jpe": "jpg", "tiff": "tif"}


def _warn(message: str) -> None:
    click.echo(f"Warning: {message}", err=True)


def _plain(name: str) -> str:
    """One spelling for the names that look alike: macOS writes an accent apart, and web pages have other spaces."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def _labels_by_name(path: str, refuses_duplicates: bool) -> dict[str, int]:
    """Several names may have one label."""
    labels: dict[str, int] = {}
    for item in read_label_map(path):
        if refuses_duplicates and item.name in labels:
            raise InputError(f'{path}: the name "{item.name}" is given twice')
        labels[item.name] = item.label
    return {_plain(name): label for name, label in labels.items()} | labels


def _label(name: str, labels: dict[str, int]) -> int:
    if (label := labels.get(name, labels.get(_plain(name)))) is None:
        advice = "; save the file as UTF-8" if "\ufffd" in name else prototxt.suggest(name, labels)
        raise InputError(f'the name "{name:.200}" is not in the label map{advice}')
    return label


def _fitted(image: Array, least: int, most: int) -> Array:
    """Enlarged until its short side is `least`, unless its long side would then be above `most`."""
    short, long = (np.float32(side) for side in sorted(image.shape[:2]))
    zoom = max(np.float32(least) / short, np.float32(1))
    zoom = np.float32(most) / long if most and int(zoom * long) > most else zoom
    height, width = (max(round(side * float(zoom)), 1) for side in image.shape[:2])
    return resize(image, height, width, zoom=float(zoom))


def _datum(images: ImageSet, path: str, least: int, most: int) -> tuple[Message, Shape]:
    """A Datum without its label, and the picture's own width and height."""
    content, original = read_picture(path := as_saved(path), not images.gray)
    image = resize(original, images.height, images.width) if images.height else _fitted(original, least, most)
    (height, width, channels), own_type = image.shape, os.path.splitext(path)[1].lower().removeprefix(".")
    wanted = images.encode_type.lower().removeprefix(".") or own_type
    is_as_asked = image.shape == original.shape and SAME_TYPE.get(wanted, wanted) == SAME_TYPE.get(own_type, own_type)
    if not images.stores_files:
        content = image.transpose(2, 0, 1).tobytes()
    elif not is_as_asked or (images.gray and _own_pixels(content).shape != image.shape):
        content = encode(image, wanted)
    elif b"Exif\0\0" in content and not np.array_equal(image[:, :, :1], _own_pixels(content)[:, :, :1]):
        _warn(f"{path} is turned by its EXIF data, which AnnotatedData heeds only with force_color or force_gray")
    datum = pb.Datum(channels=channels, height=height, width=width, data=content, encoded=images.stores_files)
    return datum, original.shape[1::-1]


def _own_pixels(content: bytes) -> Array:
    """As a data layer reads the file without force_color or force_gray. None, if it would refuse it."""
    try:
        return decode(content, None)
    except InputError:
        return np.zeros((0, 0, 0), np.uint8)


def _add_objects(record: Message, found: Annotations, size: Shape, labels: dict[str, int], path: str) -> None:
    if found.size and found.size != size:
        _warn("{} gives the size {:g}x{:g}, but its picture has {}x{}".format(path, *found.size, *size))
    limits, groups = np.array((found.size or size) * 2, np.float32), dict[int, Message]()
    for number, (name, corners, is_difficult) in enumerate(found.objects, 1):
        if (label := _label(name, labels) if isinstance(name, str) else name) not in groups:
            groups[label] = record.annotation_group.add(group_label=label)
        xmin, ymin, xmax, ymax = box = (np.array(corners, np.float32) / limits).tolist()
        if xmin >= xmax or ymin >= ymax:
            _warn(f"{path}: object {number} has no area, so AnnotatedData will drop it")
        elif min(box) < 0 or max(box) > 1:
            _warn(f"{path}: object {number} reaches past the picture's edge")
        bbox = pb.NormalizedBBox(xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax, difficult=is_difficult)
        groups[label].annotation.add(instance_id=len(groups[label].annotation), bbox=bbox)


@click.command("convert_annoset")
@image_set_options
@click.option(
    "--anno_type",
    type=click.Choice(["classification", "detection"], case_sensitive=False),
    default="classification",
    help="Whether a picture has a label (the default) or a file of objects.",
)
@click.option(
    "--label_type", type=click.Choice(list(READERS), case_sensitive=False), default="xml", help="Default: xml."
)
@click.option("--label_map_file", default="", metavar="FILE", help="A LabelMap, which gives each name its label.")
@click.option("--check_label", is_flag=True, help="Fail if the label map has a name twice.")
@click.option("--min_dim", **SIZE, help="Enlarge a picture whose short side is below this.")
@click.option("--max_dim", **SIZE, help="Shrink a picture whose long side is above this.")
def command(
    anno_type: str, label_type: str, label_map_file: str, check_label: bool, min_dim: int, max_dim: int, **flags: Any
) -> None:
    """Make a database for AnnotatedData from a list of pictures.

    Each line of LISTFILE is a picture under ROOTFOLDER, and its label or its file of objects.
    """
    images, missing = ImageSet(**flags), list[str]()
    if images.height and (min_dim or max_dim):
        raise click.UsageError("Give --resize_width and --resize_height, or --min_dim and --max_dim, not both pairs.")

    def labelled(path: str, label: int) -> tuple[Message, Shape]:
        datum = _datum(images, path, min_dim, max_dim)[0]
        datum.label = label
        return pb.AnnotatedDatum(datum=datum), (datum.height, datum.width, datum.channels)

    def annotated(path: str, name: str) -> tuple[Message, Shape]:
        datum, size = _datum(images, path, min_dim, max_dim)
        datum.label = -1
        record = pb.AnnotatedDatum(datum=datum, type=pb.AnnotatedDatum.BBOX)
        if os.path.exists(file := as_saved(images.prefix + name)):
            with error_context(file):
                _add_objects(record, read_annotations(file, label_type), size, labels, file)
        else:
            missing.append(file)
        return record, (datum.height, datum.width, datum.channels)

    lines = [(number, *split_pair(line)) for number, line in read_lines(images.listing)]
    if anno_type == "classification":
        if lines[0][2].lower().endswith(tuple(READERS)):
            raise click.UsageError(f"{images.listing} lists files of objects: add --anno_type=detection.")
        images.store(labelled_entries(images.listing), labelled, *SOURCE)
        return
    if not label_map_file and label_type != "txt":
        raise click.UsageError("Give --label_map_file, which create_label_map can write.")
    for number, picture, _ in [line for line in lines if not line[2]][:1]:
        need = "a picture and its objects' file"
        raise InputError(f'{images.listing}, line {number}: expected {need}, not "{picture:.200}"')
    labels = _labels_by_name(label_map_file, check_label) if label_map_file else {}
    images.store(lines, annotated, *SOURCE)
    if missing:
        _warn(f'{len(missing)} picture(s) have no objects, since their files are missing; the first is "{missing[0]}"')
