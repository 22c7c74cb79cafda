"""`convert_imageset`: Caffe's tool for making a database from a list of images."""

import os
from dataclasses import dataclass
from typing import Any

import click

from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.ir.tensor import Shape
from isobrew.pictures.images import encode
from isobrew.pictures.resizing import resize

from .image_sets import ImageSet, image_set_options, labelled_entries, read_picture


@dataclass
class Converter:
    color: bool
    height: int
    width: int
    encoded: bool
    encode_type: str

    def __call__(self, path: str) -> tuple[Message, Shape]:
        """A Datum without its label, and the image's shape."""
        content, image = read_picture(path, self.color)
        image = resize(image, self.height, self.width) if self.height else image
        if not self.encoded:
            (height, width, channels), data = image.shape, image.transpose(2, 0, 1).tobytes()
            return pb.Datum(channels=channels, height=height, width=width, data=data, encoded=False), image.shape
        if self.height or self.encode_type:
            content = encode(image, (self.encode_type or os.path.splitext(path)[1]).lower().removeprefix("."))
        return pb.Datum(data=content, encoded=True), image.shape


@click.command("convert_imageset")
@image_set_options
def command(**flags: Any) -> None:
    """Make a database from a list of images.

    Each line of LISTFILE is a file under ROOTFOLDER and its label.
    """
    images = ImageSet(**flags)
    convert = Converter(not images.gray, images.height, images.width, images.stores_files, images.encode_type)

    def record(path: str, label: int) -> tuple[Message, Shape]:
        datum, shape = convert(path)
        datum.label = label
        return datum, shape

    images.store(labelled_entries(images.listing), record, "convert_imageset.cpp", (86, 89, 92, 147, 153))
