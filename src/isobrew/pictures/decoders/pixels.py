"""What the decoders share: OpenCV's rules for channels, depth and orientation."""

import contextlib
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from isobrew.errors import InputError
from isobrew.ir.types import Array
from isobrew.limits import MAX_PIXELS, require_memory

ORIENTATION = 0x0112  # the tag, in EXIF and TIFF


class Numbers(NamedTuple):
    """A file's samples as they are stored, upright, as height x width x 1."""

    samples: Array
    palette: Array | None = None  # rows of red, green and blue


def check_size(width: int, height: int, limit: int = MAX_PIXELS) -> None:
    if not width or not height:
        raise ValueError("it has no pixels")
    if width * height > limit:
        raise InputError(f"it has {width}x{height} pixels, over the limit of {limit:,}")
    require_memory(4 * width * height)


def require_bytes(bits: int, color: bool | None) -> None:
    if bits > 8 and color is None:
        raise InputError(f"its pixels have {bits} bits, not 8: set force_color or force_gray to convert them")


def decompress(mode: str, width: int, height: int, content: bytes, codec: str, *settings: Any, fill: int = 0) -> Array:
    """Runs one of Pillow's codecs straight into an array, with a channel for each letter of the mode.

    `Image.open` and the copy out of its image take as long again as the codec, and follow process-wide settings.
    """
    check_size(width, height)
    pixels = np.empty((height, width, len(mode)), np.uint8)
    pixels.fill(fill)
    image = Image.frombuffer(mode, (width, height), pixels, "raw", mode, 0, 1)
    image.frombytes(content, codec, *settings)
    is_shared = image.readonly  # never in the mode RGB
    return pixels if is_shared else np.atleast_3d(np.asarray(image))


def weighted_sum(rgb: Array, weights: tuple[int, int, int], rounding: int, shift: int) -> Array:
    """A band of rows at a time, which stays in the cache."""
    sums, rows = np.empty((*rgb.shape[:2], 1), rgb.dtype), 2**14 // rgb.shape[1] + 1
    for top in range(0, len(rgb), rows):
        red, green, blue = rgb[top : top + rows].transpose(2, 0, 1).astype(np.uint32, order="C")
        sums[top : top + rows, :, 0] = red * weights[0] + green * weights[1] + blue * weights[2] + rounding >> shift
    return sums


def luma(rgb: Array) -> Array:
    """The grey of OpenCV's own decoders."""
    return weighted_sum(rgb, (4899, 9617, 1868), 1 << 13, 14)


def cvt_color_luma(rgb: Array) -> Array:
    """The grey of `cv2.cvtColor`, which has one more bit."""
    return weighted_sum(rgb, (9798, 19235, 3735), 1 << 14, 15)


def arranged(pixels: Array, color: bool | None, grey: Callable[[Array], Array] = luma) -> Array:
    """From grey, grey with alpha, RGB or RGBA, to what `color` asks for."""
    channels = pixels.shape[2]
    if color is None and channels in (2, 4):
        return pixels[:, :, [0, 0, 0, 1] if channels == 2 else [2, 1, 0, 3]]
    if channels < 3:
        return np.broadcast_to(pixels[:, :, :1], (*pixels.shape[:2], 3)) if color else pixels[:, :, :1]
    return grey(pixels[:, :, :3]) if color is False else pixels[:, :, 2::-1]


def upright(pixels: Array, exif: bytes, color: bool | None) -> Array:
    """Turned as its EXIF orientation says, unless the file's own channels are asked for."""
    if not exif or color is None:
        return pixels
    orientation = _orientation(exif.removeprefix(b"Exif\0\0"))
    pixels = pixels.transpose(1, 0, 2) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _orientation(exif: bytes) -> int:
    """Pillow's reader would warn of damage in other tags, which is common, and also heeds XMP, as OpenCV does not."""
    order = "<" if exif.startswith(b"II") else ">"
    with contextlib.suppress(struct.error):
        (start,) = struct.unpack_from(order + "I", exif, 4)
        for entry in range(*struct.unpack_from(order + "H", exif, start)):
            tag, value = struct.unpack_from(order + "H6xH", exif, start + 2 + 12 * entry)
            if tag == ORIENTATION:
                return int(value)
    return 1
