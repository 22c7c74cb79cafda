"""Image files whose pixels are the numbers of classes."""

import numpy as np

from isobrew.errors import InputError
from isobrew.ir.types import Array

from .images import decode


def decode_classes(content: bytes) -> Array:
    """Bytes of height x width x 1: the file's greys, or its own numbers where turning it to grey would lose them."""
    from . import decoders  # on first use, since it imports Pillow

    numbers, palette = decoders.stored_numbers(content) or (None, None)
    if numbers is None or (palette is not None and not _stands_for_classes(palette)):
        return decode(content, False)
    if not 0 <= numbers.min() <= numbers.max() <= 255:
        outside = numbers.max() if numbers.max() > 255 else numbers.min()
        raise InputError(f"it holds the label {outside}, and a label map's must be from 0 to 255")
    return numbers.astype(np.uint8)


def _stands_for_classes(colours: Array) -> bool:
    """A palette of several greys is only a way to store greys, as PNG optimizers do."""
    return bool((colours != colours[:, :1]).any() or (len(colours) > 1 and (colours == colours[0]).all()))
