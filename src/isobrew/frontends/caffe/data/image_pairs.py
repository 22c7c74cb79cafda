"""Batches of images and their label maps, from a list of `image labelmap` lines."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from isobrew.errors import InputError, require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.pictures.images import read_decoded, read_image
from isobrew.pictures.label_maps import decode_classes

from .lists import as_saved, read_lines
from .source import Batch, Order, RandomStream, below
from .transform import Transform

Size = tuple[int, int]


class Line(NamedTuple):
    number: int
    image: str
    label: str  # empty if there is none


class Draws(NamedTuple):
    """A sample's random words."""

    top: Array
    left: Array
    mirror: Array
    scale: Array


def both_or_neither(settings: Message, first: str, second: str) -> Size | None:
    size = getattr(settings, first), getattr(settings, second)
    require(all(size) or not any(size), f"give both {first} and {second}, or neither")
    return size if all(size) else None


def read_pair_list(path: str, needs_labels: bool) -> list[Line]:
    """Names with spaces need a tab between them."""
    lines = []
    for number, text in read_lines(path):
        words = text.split()
        if len(words) > 2:
            words = [word.strip() for word in text.split("\t") if word.strip()] if "\t" in text else words
        if len(words) > 2 or len(words) < 1 + needs_labels:
            raise InputError(f'{path}, line {number}: expected an image and its label, not "{text:.200}"')
        lines.append(Line(number, words[0], "".join(words[1:])))
    return lines


class PairSource:
    """A subclass makes each sample's arrays, as channels x height x width."""

    def __init__(self, settings: Message, transform: Message, stream: RandomStream, needs_labels: bool = True) -> None:
        self.settings, self.new_size = settings, both_or_neither(settings, "new_height", "new_width")
        self.lines, self._order = read_pair_list(settings.source, needs_labels), Order(settings, stream)
        self._stream, self._folder = stream, os.getcwd()
        uncut = pb.TransformationParameter()
        uncut.CopyFrom(transform)
        uncut.crop_size, uncut.mirror = 0, False
        self._transform = Transform(uncut, False, stream)

    def sample(self, line: Line, draws: Draws) -> list[Array]:
        raise NotImplementedError

    def shapes(self) -> list[Shape]:
        return [(self.settings.batch_size, *array.shape[1:]) for array in self._read(0, 1).arrays]

    def batch(self, index: int) -> Batch:
        return self._read(index, self.settings.batch_size)

    def _read(self, index: int, count: int) -> Batch:
        lines = [self.lines[entry] for entry in self._order.entries(index, count, len(self.lines))]
        words = self._stream.words("transform", index, count).T
        samples = [self.sample(line, Draws(*own)) for line, own in zip(lines, words, strict=True)]
        for line, (image, *_) in zip(lines, samples, strict=True):
            if image.shape != samples[0][0].shape:
                raise InputError(
                    f"{self.where(line, line.image)}: its shape is {image.shape}, but that of"
                    f" {self.where(lines[0], lines[0].image)}, in the same batch, is {samples[0][0].shape}"
                )
        arrays = [np.array(part, np.float32) for part in zip(*samples, strict=True)]
        return Batch(arrays, lambda row: self.where(lines[row], self.origin_of_label(lines[row])))

    def origin_of_label(self, line: Line) -> str:
        return line.label

    def where(self, line: Line, name: str) -> str:
        return f'"{self.settings.root_folder}{name}", line {line.number} of {self.settings.source}'

    def image(self, line: Line) -> Array:
        return read_image(self._path(line.image), self.settings.is_color, self.where(line, line.image))

    def label_map(self, line: Line, image: Array, decoder: Callable[[bytes], Array] = decode_classes) -> Array:
        """It must have the image's size, unless both are to be resized."""
        labels = read_decoded(self._path(line.label), decoder, self.where(line, line.label))
        if labels.shape[:2] != image.shape[:2] and not self.new_size:
            sizes = f"its size is {labels.shape[:2]}, but that of its image is {image.shape[:2]}"
            raise InputError(f"{self.where(line, line.label)}: {sizes}")
        return labels

    def normalized(self, line: Line, planes: Array) -> Array:
        """(x - mean) * scale."""
        result: Array = self._transform([planes], 0, lambda _: self.where(line, line.image))[0]
        return result

    def cut(
        self, line: Line, arrays: list[Array], size: Size | None, draws: Draws, central: bool = False
    ) -> list[Array]:
        """The same window of each array."""
        if not size:
            return arrays
        slack = np.subtract(arrays[0].shape[1:], size)
        if slack.min() < 0:
            sizes = f"its size is {arrays[0].shape[1:]}, but the crop's is {size}"
            raise InputError(f"{self.where(line, line.image)}: {sizes}")
        top, left = slack // 2 if central else below(np.array([draws.top, draws.left]), slack + 1)
        return [array[:, top : top + size[0], left : left + size[1]] for array in arrays]

    def _path(self, name: str) -> str:
        return as_saved(os.path.join(self._folder, self.settings.root_folder + name))


def planes_of(image: Array) -> Array:
    return image.transpose(2, 0, 1)


def mirrored(arrays: list[Array], mirrors: bool, draws: Draws) -> list[Array]:
    return [array[:, :, ::-1] for array in arrays] if mirrors and below(draws.mirror, 2) else arrays
