"""What `convert_imageset` and `convert_annoset` share: their flags, and storing the pictures of a list."""

import os
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import click

from isobrew.errors import Error, InputError
from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.data.image_list import read_image_list
from isobrew.frontends.caffe.data.writing import new_database
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.pictures.images import decode

from . import tools

LOG_EVERY = 1000
SIZE: dict[str, Any] = {"type": click.IntRange(min=0), "default": 0, "metavar": "N"}
OPTIONS = (
    click.argument("root", metavar="ROOTFOLDER/"),
    click.argument("listing", metavar="LISTFILE"),
    click.argument("database", metavar="DB_NAME"),
    tools.backend,
    click.option("--gray", is_flag=True, help="Store one channel."),
    click.option("--shuffle", is_flag=True, help="Mix the order, the same way each time."),
    click.option("--resize_width", "width", **SIZE, help="The stored width."),
    click.option("--resize_height", "height", **SIZE, help="And height."),
    click.option("--check_size", is_flag=True, help="Fail unless all images have one size."),
    click.option("--encoded", is_flag=True, help="Store image files, not pixels."),
    click.option("--encode_type", default="", metavar="TYPE", help="Store files of this type, such as png or jpg."),
)
Label = TypeVar("Label")


class UnreadablePicture(InputError):
    """Unlike any other fault, this leaves one picture out and does not end the tool."""


def image_set_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(OPTIONS):
        function = option(function)
    return function


def read_picture(path: str, color: bool) -> tuple[bytes, Array]:
    """The file, and its pixels."""
    try:
        with open(path, "rb") as file:
            content = file.read()
        return content, decode(content, color)
    except OSError as error:
        raise UnreadablePicture(error.strerror) from None
    except InputError as error:
        raise UnreadablePicture(*error.args) from None


def labelled_entries(listing: str) -> list[tuple[int, str, int]]:
    """The number, picture and label of each line."""
    entries = list(zip(*read_image_list(listing), strict=True))
    for line, _, label in entries:
        if not -(2**31) <= label < 2**31:
            raise InputError(f"{listing}, line {line}: the label {label:g} does not fit in 32 bits")
    return [(line, name, int(label)) for line, name, label in entries]


@dataclass
class ImageSet:
    root: str
    listing: str
    database: str
    backend: str
    gray: bool
    shuffle: bool
    width: int
    height: int
    check_size: bool
    encoded: bool
    encode_type: str

    def __post_init__(self) -> None:
        if bool(self.width) != bool(self.height):
            raise click.UsageError("Give both --resize_width and --resize_height, or neither.")
        log.configure()
        self.stores_files = self.encoded or bool(self.encode_type)
        self.prefix = os.path.join(self.root, "") if os.path.isdir(self.root) else self.root

    def store(
        self,
        entries: list[tuple[int, str, Label]],
        convert: Callable[[str, Label], tuple[Message, Shape]],
        source: str,
        lines: tuple[int, ...],
    ) -> None:
        """`source` and `lines` are where the original tool logs each of its five messages."""
        shuffling, total, assuming, progress, end = (f"{source}:{line}" for line in lines)
        if self.shuffle:
            log.log("Shuffling data", shuffling)
            random.Random(0).shuffle(entries)
        log.log(f"A total of {len(entries)} images.", total)
        if self.encode_type and not self.encoded:
            log.log("encode_type specified, assuming encoded=true.", assuming)
        stored, first_shape = 0, None
        with new_database(self.database, self.backend) as put:
            for position, (line, name, label) in enumerate(entries):
                where = f'"{self.prefix}{name}", line {line} of {self.listing}'
                try:
                    record, shape = convert(self.prefix + name, label)
                except UnreadablePicture as error:
                    click.echo(f"Warning: left out {where}: {error}", err=True)
                    continue
                except Error as error:
                    raise Error(f"{where}: {error}") from None
                first_shape = first_shape or shape
                if self.check_size and shape != first_shape:
                    raise InputError(f"{where}: its shape is {shape}, but the first image's is {first_shape}")
                put(os.fsencode(f"{position:08}_{name}"), record.SerializeToString())
                if (stored := stored + 1) % LOG_EVERY == 0:
                    log.log(f"Processed {stored} files.", progress)
            if not stored:
                advice = f'is "{self.root}" the right folder?'
                raise InputError(f"none of the images in {self.listing} could be read; {advice}")
        if stored % LOG_EVERY:
            log.log(f"Processed {stored} files.", end)
        if stored < len(entries):
            click.echo(f"Warning: {len(entries) - stored} of the {len(entries)} images were left out", err=True)
