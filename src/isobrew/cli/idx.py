"""MNIST's IDX files of images and labels."""

import math
import struct

import numpy as np

from isobrew.errors import InputError
from isobrew.ir.types import Array

_KINDS = {b"\0\0\x08\x03": "images", b"\0\0\x08\x01": "labels"}  # the last byte counts the axes


def _read(path: str, kind: str) -> Array:
    with open(path, "rb") as file:
        content = file.read()
    if content.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is compressed: unpack it with gunzip")
    if (found := _KINDS.get(content[:4])) != kind:
        advice = f"it holds {found}" if found else "it starts with another magic number"
        raise InputError(f"{path} is not an IDX file of {kind}: {advice}")
    start = 4 + 4 * content[3]
    if len(content) < start:
        raise InputError(f"{path} is cut short")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    if (size := math.prod(shape)) == 0:
        raise InputError(f"{path} holds no {kind}: its shape is {shape}")
    if len(content) < start + size:
        raise InputError(f"{path} is cut short: the shape {shape} needs {start + size} bytes, not {len(content)}")
    return np.frombuffer(content, np.uint8, size, start).reshape(shape)


def read_digits(images_path: str, labels_path: str) -> tuple[Array, list[int]]:
    """The images, as count x rows x columns, and their labels."""
    images, labels = _read(images_path, "images"), _read(labels_path, "labels")
    if len(images) != len(labels):
        raise InputError(f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} labels")
    return images, labels.tolist()
