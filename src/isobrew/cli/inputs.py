"""Pictures and NumPy files, made into a net's inputs."""

import math
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from isobrew.errors import Error, InputError
from isobrew.frontends.caffe.formats.blobs import read_blob
from isobrew.frontends.inputs import converted
from isobrew.ir.tensor import Shape
from isobrew.ir.types import FLOAT32, FLOAT64, Array, DType
from isobrew.pictures.images import decode
from isobrew.pictures.resizing import LINEAR_EXACT, resize

EXACT_IN_FLOAT32 = 2**24
ARRAYS = {".npy", ".npz"}
PICTURES = {".bmp", ".gif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


class Sample(NamedTuple):
    arrays: dict[str, Array]
    picture_size: tuple[int, int] | None = None  # width and height, as in the file


def is_input(path: Path) -> bool:
    return path.suffix.lower() in ARRAYS | PICTURES


def expand(path: Path) -> list[Path]:
    """A folder stands for the pictures and arrays in it."""
    if not path.is_dir():
        return [path]
    found = sorted(file for file in path.iterdir() if is_input(file) and not file.name.startswith("."))
    if not found:
        raise Error(f"{path}: this folder has no pictures, .npy or .npz files")
    return found


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of an .npz by name, or that of an .npy under the empty name."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError("this is not a NumPy file of numbers, or it is damaged") from None
    if not all(isinstance(array, np.ndarray) and array.dtype.kind in "biuf" for array in arrays.values()):
        raise InputError("its arrays must hold real numbers")
    return arrays


def read_mean(path: Path) -> Array:
    """A number for each channel, or a picture of channels by height by width."""
    try:
        arrays = [*read_arrays(path).values()] if path.suffix.lower() in ARRAYS else [read_blob(path)]
    except InputError as error:
        raise Error(f"{path}: {error}") from None
    if len(arrays) != 1 or not arrays[0].size or math.prod(arrays[0].shape[:-3]) != 1:
        raise Error(f"{path}: a mean is one array: a number for each channel, or channels by height by width")
    mean = arrays[0]
    return mean.ravel() if mean.ndim < 2 else mean.reshape(-1, *mean.shape[-2:])


@dataclass
class Reader:
    """The net's first input gets (x - mean) * scale, and each gets its own type."""

    inputs: dict[str, Shape]
    types: dict[str, DType]
    size: tuple[int, int] | None  # width and height; the net's if None, and each picture's own if empty of pixels
    mean: Array
    scale: Array
    rgb: bool

    def read(self, path: Path) -> Sample:
        sample = self._arrays(path) if path.suffix.lower() in ARRAYS else self._picture(path)
        first = next(iter(self.inputs))
        if self.mean.tolist() != [0] or self.scale.tolist() != [1]:
            sample.arrays[first] = self._normalized(sample.arrays[first], self.types[first])
        sample.arrays.update({name: converted(x, self.types[name], name) for name, x in sample.arrays.items()})
        return sample

    def _normalized(self, given: Array, dtype: DType) -> Array:
        x, mean, scale = (a.astype(FLOAT64 if dtype == FLOAT64 else FLOAT32) for a in (given, self.mean, self.scale))
        centred = x - _fitted(mean, x, "--mean")
        y = np.asarray(centred * _fitted(scale, x, "--scale"))
        if dtype.kind != "f" and any((abs(each) >= EXACT_IN_FLOAT32).any() for each in (x, mean, scale, centred, y)):
            raise InputError(
                f"--mean and --scale work in float32, which would round integers from {EXACT_IN_FLOAT32} on"
            )
        return y

    def _arrays(self, path: Path) -> Sample:
        arrays = read_arrays(path)
        if len(arrays) == len(self.inputs) == 1:
            arrays = dict(zip(self.inputs, arrays.values(), strict=True))
        if not self.inputs.keys() <= arrays.keys():
            held = "one array" if "" in arrays else ", ".join(arrays) or "nothing"
            raise InputError(f"the net needs an .npz with the arrays {', '.join(self.inputs)}, but this holds {held}")
        lacks_batch = {name: arrays[name].ndim == len(shape) - 1 for name, shape in self.inputs.items()}
        return Sample({name: arrays[name][None] if lacks else arrays[name] for name, lacks in lacks_batch.items()})

    def _picture(self, path: Path) -> Sample:
        (name, shape), *others = self.inputs.items()
        if others:
            raise InputError(f"the net has the inputs {', '.join(self.inputs)}: give it an .npz with those arrays")
        if len(shape) != 4 or shape[1] not in (1, 3):
            raise InputError(f'input "{name}" of shape {shape} takes neither grey nor colour pictures: give it an .npy')
        pixels = decode(path.read_bytes(), shape[1] == 3)
        own, size = (pixels.shape[1], pixels.shape[0]), self.size or (shape[3], shape[2])
        if all(size):
            pixels = resize(pixels, size[1], size[0], LINEAR_EXACT)
        planes = pixels.transpose(2, 0, 1)
        return Sample({name: (planes[::-1] if self.rgb else planes)[None]}, own)


def _fitted(values: Array, x: Array, option: str) -> Array:
    """The values, ready to broadcast over a batch. A mean picture of another size counts as its channels' averages."""
    if values.size == 1:
        return values.reshape(())
    if x.ndim < 2 or len(values) not in (1, x.shape[1]):
        raise InputError(f"{option} has {len(values)} channels, which does not fit an input of shape {x.shape}")
    if values.shape[1:] == x.shape[2:]:
        return values
    averages = [math.fsum(channel) / len(channel) for channel in values.reshape(len(values), -1).tolist()]
    return np.array(averages, x.dtype).reshape(-1, *[1] * (x.ndim - 2))
