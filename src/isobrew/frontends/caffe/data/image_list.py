"""Batches of the images that a text file lists with their labels."""

import os
import re
import warnings

import numpy as np

from isobrew.errors import InputError, ModelError, ModelWarning
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.tensor import Shape
from isobrew.pictures.images import read_image
from isobrew.pictures.resizing import resize

from .lists import as_saved, read_lines
from .source import Batch, Order, RandomStream
from .transform import Transform

LABELLED = re.compile(r"(.*\S)\s++([-+]?[0-9]++\.?[0-9]*+(?:[eE][-+]?[0-9]++)?)")


def read_image_list(path: str) -> tuple[list[int], list[str], list[float]]:
    """Line numbers, file names and labels. If no line has a label, all are 0."""
    lines = read_lines(path)
    numbers, names, labels, unlabelled = [], [], [], []
    for number, line in lines:
        match = LABELLED.fullmatch(line)
        numbers.append(number)
        names.append(match[1] if match else line)
        labels.append(float(match[2]) if match else 0.0)
        if not match:
            unlabelled.append(f'{path}, line {number}: expected a file name, a space and a label, not "{line:.200}"')
    if 0 < len(unlabelled) < len(lines):
        raise InputError(unlabelled[0])
    whole = np.trunc(labels) + 0.0
    for row in np.flatnonzero(whole != labels)[:1]:
        cut = f"{path}, line {numbers[row]}: labels are whole numbers, so {labels[row]:g} is read as {whole[row]:g}"
        warnings.warn(cut, ModelWarning, stacklevel=2)
    return numbers, names, whole.tolist()


class ImageListSource:
    def __init__(self, settings: Message, transform: Transform, stream: RandomStream) -> None:
        if bool(settings.new_height) != bool(settings.new_width):
            raise ModelError("give both new_height and new_width, or neither")
        self._settings, self._transform, self._folder = settings, transform, os.getcwd()
        self._lines, self._names, self._labels = read_image_list(settings.source)
        self._order = Order(settings, stream)

    def shapes(self) -> list[Shape]:
        return [(self._settings.batch_size, *array.shape[1:]) for array in self._read(0, 1).arrays]

    def batch(self, index: int) -> Batch:
        return self._read(index, self._settings.batch_size)

    def _read(self, index: int, count: int) -> Batch:
        settings, entries = self._settings, self._order.entries(index, count, len(self._names))
        paths = [settings.root_folder + self._names[entry] for entry in entries]

        def describe(row: int) -> str:
            return f'"{paths[row]}", line {self._lines[entries[row]]} of {settings.source}'

        images, color = [], settings.is_color
        for row, path in enumerate(paths):
            image = read_image(as_saved(os.path.join(self._folder, path)), color, describe(row))
            height, width = settings.new_height, settings.new_width
            if settings.short_side:  # NVCaffe's
                height, width = (extent * settings.short_side // min(image.shape[:2]) for extent in image.shape[:2])
            images.append((resize(image, height, width) if height else image).transpose(2, 0, 1))
        labels = np.array([self._labels[entry] for entry in entries], np.float32)
        return Batch([self._transform(images, index, describe), labels], describe)
