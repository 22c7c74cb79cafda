"""Image files to the pixels that OpenCV's `imdecode` gives. Pillow does the decompressing.

Each module's `decode(content, color)` gives bytes of height x width x channels, in BGR order, with any strides.
"""

from collections.abc import Callable
from typing import Any

from PIL import Image

from isobrew.errors import Error, InputError
from isobrew.ir.types import Array

from . import jpeg, netpbm, plugins, png
from .pixels import Numbers

BY_SIGNATURE = {b"\xff\xd8": jpeg, b"\x89P": png} | {b"P%d" % kind: netpbm for kind in range(1, 7)}


def decode(content: bytes, color: bool | None) -> Array:
    pixels: Array = _explained(BY_SIGNATURE.get(content[:2], plugins).decode, content, color)
    return pixels


def stored_numbers(content: bytes) -> Numbers | None:
    """None unless the file has a palette, or greys of more than 8 bits."""
    decoder = BY_SIGNATURE.get(content[:2], plugins)
    return None if decoder is jpeg else _explained(decoder.stored_numbers, content)


def _explained(read: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return read(*arguments)
    except (Error, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"it has too many pixels: {error}") from None
    except Exception as error:  # Pillow's have no common base
        raise InputError("it is damaged or cut short, or a variant of its type that isobrew does not read") from error
