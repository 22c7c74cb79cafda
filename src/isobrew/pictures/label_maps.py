"""Image files whose pixels are the numbers of classes."""

import io

import numpy as np

from isobrew.errors import InputError
from isobrew.ir.types import Array

from .images import decode

FORMATS = ("PNG", "GIF", "BMP", "TIFF", "PPM")  # those with palettes or 16 bits


def decode_classes(content: bytes) -> Array:
    """Bytes of height x width x 1: the file's greys, or its own numbers where turning it to grey would lose them."""
    from PIL import Image, UnidentifiedImageError

    greys = decode(content, False)
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        return greys
    if not (image.mode.startswith("I") or (image.mode == "P" and _stands_for_classes(image.getpalette() or []))):
        return greys
    numbers = np.asarray(image)
    if numbers.max() > 255:
        raise InputError(f"it holds the label {numbers.max()}, and a label map's must be at most 255")
    return numbers.astype(np.uint8)[:, :, None]


def _stands_for_classes(palette: list[int]) -> bool:
    """A palette of several greys is only a way to store greys, as PNG optimizers do."""
    colours = np.reshape(palette, (-1, 3))
    return bool((colours != colours[:, :1]).any() or (len(colours) > 1 and (colours == colours[0]).all()))
