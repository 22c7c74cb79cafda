"""PNG, with libpng's rule for grey."""

import functools
import math
import struct
import zlib

import numpy as np

from isobrew.ir.types import Array

from .pixels import Numbers, arranged, check_size, cvt_color_luma, decompress, require_bytes, upright, weighted_sum

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
WEIGHTS = 9797, 19234, 3737  # of red, green and blue in grey, with 15 bits
UNIT, SRGB_GAMMA = 100_000, 45_455
BYTE_STARTS = ((np.arange(255) * 257 + 128) * 2047 + 32768) // 65535 + 1  # where 11 bits round to the next byte
UNWRITTEN = 0xA5  # any byte that few pictures end in
MAX_INFLATION = 1032  # deflate's highest ratio
CHUNK_START = struct.Struct(">I4s")
Chunks = dict[bytes, bytes]


def decode(content: bytes, color: bool | None) -> Array:
    chunks = _chunks(content)
    bits, kind = chunks[b"IHDR"][8:10]
    require_bytes(bits, color)
    samples = functools.partial(_samples, chunks)

    def grey(rgb: Array) -> Array:
        is_animated = int.from_bytes(chunks.get(b"acTL", b"")[:4]) > 1
        return _animated_grey(rgb) if is_animated else _grey(rgb, _gamma(chunks))

    if kind == PALETTE:
        colours = arranged(_palette(chunks)[None], color, grey)[0]
        pixels = colours.take(_indices(chunks, bits)[:, :, 0], axis=0)
    elif kind == GREY and bits == 1:
        pixels = arranged(samples("P", "P;1") * np.uint8(255), color)
    elif kind == GREY:
        pixels = arranged(samples("L", {2: "L;2", 4: "L;4", 8: "L", 16: "L;16B"}[bits]), color)
    elif kind == GREY_ALPHA:
        pixels = arranged(samples("RGBA", {8: "LA", 16: "LA;16B"}[bits])[:, :, 2:], color)
    else:
        mode, layout = {RGB: ("RGBX", "RGB"), RGBA: ("RGBA", "RGBA")}[kind]
        pixels = samples(mode, layout if bits == 8 else f"{layout};{bits}B")[:, :, : len(layout)]
        if bits == 16 and color is False:  # Pillow keeps the high bytes, so the other byte order gives the low ones
            pixels = pixels.astype(np.uint16) << 8 | samples(layout, f"{layout};16L")
        if kind == RGB and color is None and len(key := chunks.get(b"tRNS", b"")) == 6:
            pixels = np.dstack([pixels, (pixels != list(key[1::2])).any(2) * np.uint8(255)])
        pixels = arranged(pixels, color, grey)
    return upright(pixels, chunks.get(b"eXIf", b""), color)


def stored_numbers(content: bytes) -> Numbers | None:
    chunks = _chunks(content)
    (bits, kind), exif = chunks[b"IHDR"][8:10], chunks.get(b"eXIf", b"")
    if kind == PALETTE:
        return Numbers(upright(_indices(chunks, bits), exif, False), _palette(chunks)[: len(chunks[b"PLTE"]) // 3, :3])
    if (kind, bits) == (GREY, 16):
        high, low = (_samples(chunks, "L", layout).astype(np.uint16) for layout in ("L;16B", "L;16"))
        return Numbers(upright(high << 8 | low, exif, False))
    return None


def _samples(chunks: Chunks, mode: str, layout: str) -> Array:
    width, height, bits, interlaced = struct.unpack(">IIB3xB", chunks[b"IHDR"])
    check_size(width, height)
    if width * height * bits // 8 > MAX_INFLATION * len(chunks[b"IDAT"]):  # known before the memory is touched
        raise ValueError("rows are missing")
    arguments = mode, width, height, chunks[b"IDAT"], "zip", layout, interlaced
    pixels = decompress(*arguments, fill=UNWRITTEN)
    # Pillow takes a stream that ends early for a whole one. Its last rows then follow the filling.
    if UNWRITTEN in pixels[-2:, -1, 0].tobytes() and not np.array_equal(pixels, decompress(*arguments)):
        raise ValueError("rows are missing")
    return pixels


def _indices(chunks: Chunks, bits: int) -> Array:
    return _samples(chunks, "P", "P" if bits == 8 else f"P;{bits}")


def _chunks(content: bytes) -> Chunks:
    """The first chunk of each name, but all of the image data. A damaged chunk is left out, unless it is critical."""
    chunks: Chunks = {}
    data: list[bytes] = []
    position, name = 8, b""
    while name != b"IEND":
        length, name = CHUNK_START.unpack_from(content, position)
        body, position = content[position + 8 : position + 8 + length], position + 12 + length
        if position > len(content):
            raise ValueError("it is cut short")
        if zlib.crc32(body, zlib.crc32(name)).to_bytes(4) != content[position - 4 : position]:
            if name in (b"IHDR", b"PLTE", b"IDAT"):
                raise ValueError("a checksum is wrong")
        elif name == b"IDAT":
            data.append(body)
        elif not data or name == b"eXIf":
            chunks.setdefault(name, body)
    chunks[b"IDAT"] = b"".join(data)
    return chunks


def _palette(chunks: Chunks) -> Array:
    """256 colours, with alpha if the file gives any."""
    colours = np.frombuffer(chunks[b"PLTE"].ljust(768, b"\0"), np.uint8).reshape(256, 3)
    if 0 < len(alpha := chunks.get(b"tRNS", b"")) <= len(chunks[b"PLTE"]) // 3:
        return np.column_stack([colours, np.frombuffer(alpha.ljust(256, b"\xff"), np.uint8)])
    return colours


def _gamma(chunks: Chunks) -> int:
    return SRGB_GAMMA if b"sRGB" in chunks else int.from_bytes(chunks.get(b"gAMA", b"")[:4]) or UNIT


def _is_linear(gamma: int) -> bool:
    return abs(gamma - UNIT) <= UNIT // 20


def _reciprocal(gamma: int) -> int:
    return max(math.floor(UNIT * UNIT / gamma + 0.5), 1)


@functools.lru_cache(16)
def _curve(gamma: int, steps: int, top: int) -> Array:
    """x ** gamma at even steps from 0 to 1, as whole numbers up to `top`."""
    power = 1 if _is_linear(gamma) else gamma / UNIT
    return np.array([int(top * (k / (steps - 1)) ** power + 0.5) for k in range(steps)], np.min_scalar_type(top))


def _animated_grey(rgb: Array) -> Array:
    return cvt_color_luma((rgb >> 8).astype(np.uint8) if rgb.dtype == np.uint16 else rgb)


def _grey(rgb: Array, gamma: int) -> Array:
    """Bytes, from samples of 8 or 16 bits. Where the file states a gamma, colours are mixed in linear light."""
    inverse, is_deep = _reciprocal(gamma), rgb.dtype == np.uint16
    if _is_linear(gamma) and _is_linear(inverse):
        mixed = weighted_sum(rgb, WEIGHTS, 1 << 14 if is_deep else 0, 15)
    else:
        steps, top, shift = (2048, 65535, 5) if is_deep else (256, 255, 0)
        light = weighted_sum(_curve(inverse, steps, top)[rgb >> shift], WEIGHTS, 1 << 14, 15)
        mixed, red = _curve(_reciprocal(inverse), steps, top)[light >> shift], rgb[:, :, :1]
        kept = np.searchsorted(BYTE_STARTS, red >> shift, "right") << 8 if is_deep else red
        mixed = np.where((rgb == red).all(2, keepdims=True), kept, mixed)
    return (mixed >> 8 if is_deep else mixed).astype(np.uint8, copy=False)
