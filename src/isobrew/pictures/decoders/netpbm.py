"""PBM, PGM and PPM. They are not compressed, and Pillow would scale their samples otherwise than OpenCV."""

import re

import numpy as np

from isobrew.ir.types import Array

from .pixels import Numbers, arranged, check_size, require_bytes

COMMENT = rb"#[^\r\n]*+"
NUMBER = rb"(?:\s|" + COMMENT + rb")++(\d++)"


def decode(content: bytes, color: bool | None) -> Array:
    samples, most = _samples(content)
    require_bytes(16 if most > 255 else 8, color)
    return arranged((samples >> 8 if most > 255 else samples).astype(np.uint8, copy=False), color)


def stored_numbers(content: bytes) -> Numbers | None:
    samples, most = _samples(content)
    return Numbers(samples) if most > 255 and samples.shape[2] == 1 else None


def _samples(content: bytes) -> tuple[Array, int]:
    """Height x width x channels, and the file's maxval."""
    kind = int(content[1:2])
    is_bitmap, is_text, channels = kind % 3 == 1, kind <= 3, 1 if kind % 3 else 3
    if not (header := re.match(b"P." + NUMBER * (2 if is_bitmap else 3) + b".", content, re.DOTALL)):
        raise ValueError("its header is incomplete")
    width, height, most = [*map(int, header.groups()), 1][:3]
    if not 0 < most < 2**16:
        raise ValueError(f"its maxval is {most}")
    check_size(width, height)
    count = height * width * channels
    samples: Array
    if is_text:
        words = re.findall(rb"\d" if is_bitmap else rb"\S+", re.sub(COMMENT, b"", content[header.end() :]))
        samples = np.array([*map(int, words[:count])], np.int64).clip(0, most)
        samples = samples * 255 // most if most <= 255 else samples  # only text is scaled
    elif is_bitmap:
        rows = np.frombuffer(content, np.uint8, height * -(-width // 8), header.end()).reshape(height, -1)
        samples = np.unpackbits(rows, axis=1, count=width) * np.uint8(255)
    else:
        samples = np.frombuffer(content, ">u2" if most > 255 else "u1", count, header.end())
    return (255 - samples if is_bitmap else samples).reshape(height, width, channels), most
