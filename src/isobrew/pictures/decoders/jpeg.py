"""JPEG."""

import re
import struct

import numpy as np

from isobrew.errors import InputError
from isobrew.ir.types import Array

from .pixels import arranged, decompress, upright

SEGMENT = re.compile(rb"\xff[^\x00\x01\xd0-\xd9\xff]..", re.DOTALL)  # a marker and its length
FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
SCAN, APP1 = 0xDA, 0xE1


def decode(content: bytes, color: bool | None) -> Array:
    frame, exif = _headers(content)
    bits, height, width, channels = struct.unpack_from(">BHHB", frame)
    if bits != 8:
        raise InputError(f"it is a JPEG of {bits} bits, and only those of 8 can be read")
    if channels == 4:
        inks = decompress("CMYK", width, height, content, "jpeg", "CMYK", "").astype(np.uint16)  # stored inverted
        pixels = (inks[:, :, 3:] - ((255 - inks[:, :, :3]) * inks[:, :, 3:] >> 8)).astype(np.uint8)
    elif channels == 1 or color is False:  # the luma plane as it is stored
        pixels = decompress("L", width, height, content, "jpeg", "L", "")
    else:
        pixels = decompress("RGBX", width, height, content, "jpeg", "RGB", "")
        return upright(pixels[:, :, 2::-1], exif, color)
    return upright(arranged(pixels, color), exif, color)


def _headers(content: bytes) -> tuple[bytes, bytes]:
    """The frame's header, and the EXIF data if there is any."""
    frame, exif, position = b"", b"", 2
    while segment := SEGMENT.search(content, position):
        (_, marker, high, low), start = segment[0], segment.end()
        position = start + 256 * high + low - 2
        if marker == SCAN:
            break
        if marker in FRAMES:
            frame = frame or content[start:position]
        elif marker == APP1 and content.startswith(b"Exif\0\0", start):
            exif = exif or content[start:position]
    return frame, exif
