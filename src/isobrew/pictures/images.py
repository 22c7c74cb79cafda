"""Image files, with the pixels that OpenCV gives Caffe: bytes, height x width x channels, in BGR order."""

import functools
import io
import struct
from collections.abc import Callable
from typing import Any

from isobrew.errors import Error, InputError
from isobrew.ir.types import Array

# Pillow's format for each extension, and the settings that are OpenCV's defaults
WRITERS: dict[str, tuple[str, dict[str, Any]]] = {
    **dict.fromkeys(["jpg", "jpeg", "jpe"], ("JPEG", {"quality": 95})),
    "png": ("PNG", {"compress_level": 1}),
    **dict.fromkeys(["bmp", "dib"], ("BMP", {})),
    **dict.fromkeys(["tif", "tiff"], ("TIFF", {"compression": "tiff_lzw"})),
    **dict.fromkeys(["pbm", "pgm", "ppm", "pnm"], ("PPM", {})),
    "webp": ("WEBP", {"lossless": True}),
    "jp2": ("JPEG2000", {"quality_layers": [4]}),
    "gif": ("GIF", {}),
    "avif": ("AVIF", {"quality": 95, "speed": 9}),
}


def decode(content: bytes, color: bool | None) -> Array:
    """Three channels, one, or with `color` None those that the file has. The result may be a read-only view."""
    return _decoder()(content, color)


@functools.cache
def _decoder() -> Callable[[bytes, bool | None], Array]:
    from . import decoders  # on first use, since it imports Pillow

    return decoders.decode


def encode(image: Array, extension: str, **choices: Any) -> bytes:
    """A file of that type, from one channel or three. `choices` are Pillow's, such as a quality."""
    from PIL import Image

    if extension not in WRITERS:
        raise Error(f'cannot write images of the type "{extension}": choose one of {", ".join(WRITERS)}')
    (height, width, channels), (name, settings) = image.shape, WRITERS[extension]
    failure = f"an image of {width}x{height} pixels and {channels} channel(s) cannot be written as {extension}"
    if channels != {"pbm": 1, "pgm": 1, "ppm": 3}.get(extension, channels):
        raise Error(failure)
    pixels = image[:, :, ::-1] if channels == 3 else image[:, :, 0] != 0 if extension == "pbm" else image[:, :, 0]
    file = io.BytesIO()
    try:
        Image.fromarray(pixels).save(file, name, **settings | choices)
    except KeyError:
        raise Error(f"this build of Pillow does not write {name}") from None
    except (OSError, ValueError, RuntimeError, struct.error) as error:
        raise Error(f"{failure}: {error}") from None
    return file.getvalue()


def read_image(path: str, color: bool, where: str) -> Array:
    return read_decoded(path, lambda content: decode(content, color), where)


def read_decoded(path: str, decoder: Callable[[bytes], Array], where: str) -> Array:
    try:
        with open(path, "rb", buffering=0) as file:
            return decoder(file.read())
    except OSError as error:
        raise InputError(f"{where}: cannot read the image: {error.strerror}") from None
    except ValueError as error:  # ours, or a null character in the name
        raise InputError(f"{where}: {error}") from None
