"""SSD's name_size_file, which names the test pictures in the order of the data and gives their sizes."""

import re
from typing import NamedTuple

import numpy as np

from isobrew.errors import InputError, require
from isobrew.frontends.caffe.data.lists import read_lines
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.ir.types import Array
from isobrew.nn.boxes import clipped

_LINE = re.compile(r"(.*\S)\s+([1-9][0-9]{0,8})\s+([1-9][0-9]{0,8})")


class Picture(NamedTuple):
    name: str
    height: int
    width: int


def read_pictures(path: str) -> list[Picture]:
    pictures = []
    for number, line in read_lines(path):
        if not (match := _LINE.fullmatch(line)):
            raise InputError(f'{path}:{number}: expected a name, a height and a width, but found "{line[:80]}"')
        pictures.append(Picture(match[1], int(match[2]), int(match[3])))
    return pictures


class PictureCounter:
    """How many pictures came before a batch. After a `seek`, all earlier batches are taken to have had its size."""

    def __init__(self) -> None:
        self._skipped_batches = self._pictures = 0

    def seek(self, batch: int) -> None:
        self._skipped_batches, self._pictures = batch, 0

    def take(self, count: int) -> range:
        first = self._skipped_batches * count + self._pictures
        self._skipped_batches, self._pictures = 0, first + count
        return range(first, first + count)


def check_resizing(resizing: Message) -> None:
    pads = resizing.resize_mode == pb.ResizeParameter.FIT_LARGE_SIZE_AND_PAD
    require(not pads or (resizing.height and resizing.width), "resize_param needs a height and a width above 0")


def in_pixels(boxes: Array, picture: Picture, resizing: Message) -> Array:
    """Takes boxes from fractions of the net's input to pixels of the picture that was resized to it, and clips them."""
    size = np.array([picture.width, picture.height] * 2, np.float32)
    if resizing.resize_mode == pb.ResizeParameter.FIT_SMALL_SIZE and resizing.height_scale and resizing.width_scale:
        return clipped(boxes * np.array([resizing.width_scale, resizing.height_scale] * 2, np.float32), size)
    if resizing.resize_mode == pb.ResizeParameter.FIT_LARGE_SIZE_AND_PAD:
        width, height, aspect = np.float32(resizing.width), np.float32(resizing.height), size[0] / size[1]
        is_wider = aspect > width / height
        x, y = (0, (height - width / aspect) / 2 / height) if is_wider else ((width - height * aspect) / 2 / width, 0)
        margins = np.array([x, y] * 2, np.float32)
        boxes = (boxes - margins) / (1 - margins - margins)
    return np.asarray(clipped(boxes, 1) * size)
