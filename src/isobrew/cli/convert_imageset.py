"""`convert_imageset`: Caffe's tool for making a database from a list of images."""

import os
import random
from dataclasses import dataclass

import click

from isobrew.errors import Error, InputError
from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.data.image_list import read_image_list
from isobrew.frontends.caffe.data.writing import new_database
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.ir.tensor import Shape
from isobrew.pictures.images import decode, encode
from isobrew.pictures.resizing import resize

from . import tools

LOG_EVERY = 1000


@dataclass
class Converter:
    color: bool
    height: int
    width: int
    encoded: bool
    encode_type: str

    def __call__(self, path: str) -> tuple[Message, Shape]:
        """A Datum without its label, and the image's shape."""
        try:
            with open(path, "rb") as file:
                content = file.read()
        except OSError as error:
            raise InputError(error.strerror) from None
        image = decode(content, self.color)
        image = resize(image, self.height, self.width) if self.height else image
        if not self.encoded:
            (height, width, channels), data = image.shape, image.transpose(2, 0, 1).tobytes()
            return pb.Datum(channels=channels, height=height, width=width, data=data, encoded=False), image.shape
        if self.height or self.encode_type:
            content = encode(image, (self.encode_type or os.path.splitext(path)[1]).lower().removeprefix("."))
        return pb.Datum(data=content, encoded=True), image.shape


@click.command("convert_imageset")
@click.argument("root", metavar="ROOTFOLDER/")
@click.argument("listing", metavar="LISTFILE")
@click.argument("database", metavar="DB_NAME")
@tools.backend
@click.option("--gray", is_flag=True, help="Store one channel.")
@click.option("--shuffle", is_flag=True, help="Mix the order, the same way each time.")
@click.option("--resize_width", "width", type=click.IntRange(min=0), default=0, metavar="N", help="The stored width.")
@click.option("--resize_height", "height", type=click.IntRange(min=0), default=0, metavar="N", help="And height.")
@click.option("--check_size", is_flag=True, help="Fail unless all images have one size.")
@click.option("--encoded", is_flag=True, help="Store image files, not pixels.")
@click.option("--encode_type", default="", metavar="TYPE", help="Store files of this type, such as png or jpg.")
def command(
    root: str,
    listing: str,
    database: str,
    backend: str,
    gray: bool,
    shuffle: bool,
    width: int,
    height: int,
    check_size: bool,
    encoded: bool,
    encode_type: str,
) -> None:
    """Make a database from a list of images.

    Each line of LISTFILE is a file under ROOTFOLDER and its label.
    """
    if bool(width) != bool(height):
        raise click.UsageError("Give both --resize_width and --resize_height, or neither.")
    log.configure()
    convert = Converter(not gray, height, width, encoded or bool(encode_type), encode_type)
    prefix = os.path.join(root, "") if os.path.isdir(root) else root
    entries = list(zip(*read_image_list(listing), strict=True))
    for line, _, label in entries:
        if not -(2**31) <= label < 2**31:
            raise InputError(f"{listing}, line {line}: the label {label:g} does not fit in 32 bits")
    if shuffle:
        log.log("Shuffling data", "convert_imageset.cpp:86")
        random.Random(0).shuffle(entries)
    log.log(f"A total of {len(entries)} images.", "convert_imageset.cpp:89")
    if encode_type and not encoded:
        log.log("encode_type specified, assuming encoded=true.", "convert_imageset.cpp:92")
    stored, first_shape = 0, None
    with new_database(database, backend) as put:
        for position, (line, name, label) in enumerate(entries):
            where = f'"{prefix}{name}", line {line} of {listing}'
            try:
                datum, shape = convert(prefix + name)
            except InputError as error:
                click.echo(f"Warning: left out {where}: {error}", err=True)
                continue
            except Error as error:
                raise Error(f"{where}: {error}") from None
            first_shape = first_shape or shape
            if check_size and shape != first_shape:
                raise InputError(f"{where}: its shape is {shape}, but the first image's is {first_shape}")
            datum.label = int(label)
            put(os.fsencode(f"{position:08}_{name}"), datum.SerializeToString())
            if (stored := stored + 1) % LOG_EVERY == 0:
                log.log(f"Processed {stored} files.", "convert_imageset.cpp:147")
        if not stored:
            raise InputError(f'none of the images in {listing} could be read; is "{root}" the right folder?')
    if stored % LOG_EVERY:
        log.log(f"Processed {stored} files.", "convert_imageset.cpp:153")
    if stored < len(entries):
        click.echo(f"Warning: {len(entries) - stored} of the {len(entries)} images were left out", err=True)
