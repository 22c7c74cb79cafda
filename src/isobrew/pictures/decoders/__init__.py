"""Image files to the pixels that OpenCV's `imdecode` gives. Pillow does the decompressing.

Each module's `decode(content, color)` gives bytes of height x width x channels, in BGR order, with any strides.
"""

from PIL import Image

from isobrew.errors import Error, InputError
from isobrew.ir.types import Array

from . import jpeg, netpbm, plugins, png

BY_SIGNATURE = {b"\xff\xd8": jpeg, b"\x89P": png} | {b"P%d" % kind: netpbm for kind in range(1, 7)}


def decode(content: bytes, color: bool | None) -> Array:
    decoder = BY_SIGNATURE.get(content[:2], plugins)
    try:
        pixels: Array = decoder.decode(content, color)
    except (Error, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"it has too many pixels: {error}") from None
    except Exception as error:  # Pillow's have no common base
        raise InputError("it is damaged or cut short, or a variant of its type that isobrew does not read") from error
    return pixels
