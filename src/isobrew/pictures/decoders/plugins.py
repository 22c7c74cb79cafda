"""The formats that Pillow's plugins read, from header to pixels."""

import io
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from isobrew.errors import InputError
from isobrew.ir.types import Array
from isobrew.limits import MAX_PIXELS

from .pixels import Numbers, arranged, check_size, cvt_color_luma, require_bytes, upright

BIT_FIELDS = 3  # a BMP's compression
BITS, PHOTOMETRIC, PLANAR, COLOR_MAP, EXTRA_SAMPLES, SAMPLE_FORMAT = 258, 262, 284, 320, 338, 339  # a TIFF's tags


def decode(content: bytes, color: bool | None) -> Array:
    name = _format(content)
    return FORMATS[name](_open(name, content), content, color)


def stored_numbers(content: bytes) -> Numbers | None:
    image = _open(_format(content), content)
    if image.mode != "P" and not image.mode.startswith("I"):
        return None
    palette = np.reshape(image.getpalette() or [], (-1, 3)) if image.mode == "P" else None
    return Numbers(_samples(image, image.mode), palette)


def _format(content: bytes) -> str:
    for name in FORMATS:
        if name not in Image.OPEN:
            Image.init()
        if name in Image.OPEN and Image.OPEN[name][1](content[:16]) is True:  # type: ignore[misc]
            return name
    raise InputError(f"it is not an image of a type that isobrew reads: JPEG, PNG, PBM, PGM, PPM, {', '.join(FORMATS)}")


def _open(name: str, content: bytes) -> Any:
    """Unlike `Image.open`, this refuses a size that Pillow would warn of."""
    image = Image.OPEN[name][0](io.BytesIO(content), "")
    check_size(*image.size, min(MAX_PIXELS, Image.MAX_IMAGE_PIXELS or MAX_PIXELS))
    return image


def _samples(image: Image.Image, mode: str | None = None) -> Array:
    """In that mode, or else in the image's own, with a palette looked up."""
    mode = mode or {"1": "L", "P": "RGB", "PA": "RGBA", "YCbCr": "RGB"}.get(image.mode, image.mode)
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _with_layout(image: Any, change: Callable[[str], str]) -> Any:
    """Makes Pillow unpack the file's bytes in another of its raw modes."""
    for position, tile in enumerate(image.tile):
        layout, *rest = [tile[3]] if isinstance(tile[3], str) else tile[3]
        image.tile[position] = getattr(tile, "_make", tuple)((*tile[:3], (change(layout), *rest)))
    return image


def _indexed(image: Image.Image, color: bool | None) -> Array:
    """A palette of greys alone makes a grey picture."""
    palette = image.getpalette() if image.mode == "P" else None
    is_grey = palette and palette[::3] == palette[1::3] == palette[2::3]
    return arranged(_samples(image, "L" if is_grey else None), color)


def _bmp(image: Any, content: bytes, color: bool | None) -> Array:
    _, _, start, (layout, *lines) = image.tile[0]
    if layout == "BGR":  # as it is wanted, so it needs no copy
        (width, height), (pitch, direction) = image.size, lines
        rows = np.frombuffer(content, np.uint8, height * pitch, start).reshape(height, pitch)[::direction, : 3 * width]
        return arranged(rows.reshape(height, width, 3)[:, :, ::-1], color)
    if layout in ("BGR;15", "BGR;16"):  # Pillow fills the low bits, and OpenCV leaves them zero
        return arranged(_samples(image) & np.array([248, 252 if layout == "BGR;16" else 248, 248], np.uint8), color)
    header, bits, compression = struct.unpack_from("<I10xHI", content.ljust(34), 14)
    if header >= 56 and (bits, compression) == (32, BIT_FIELDS):
        return arranged(_samples(image), color, _float_luma)
    return _indexed(image, color)


def _float_luma(rgb: Array) -> Array:
    red, green, blue = np.dsplit(rgb * np.array([0.299, 0.587, 0.114], np.float32), 3)
    return np.asarray(red + green + blue, np.uint8)


def _sun(image: Any, content: bytes, color: bool | None) -> Array:
    _with_layout(image, lambda layout: {"BGRX": "XBGR", "RGBX": "XRGB"}.get(layout, layout))  # the pad comes first
    return _indexed(image, color)


def _gif(image: Any, content: bytes, color: bool | None) -> Array:
    """The first frame, over the background colour."""
    has_palette, start = content[10] & 0x80, 13 + 3 * content[11]
    background = content[start : start + 3] if has_palette else b""
    left, top, right, bottom = image.tile[0][1]
    frame = _samples(image, "RGBA" if "transparency" in image.info else "RGB")
    shown = np.zeros((*frame.shape[:2], 1), bool)
    shown[top:bottom, left:right] = frame[top:bottom, left:right, 3:].all(2, keepdims=True)
    pixels = np.where(shown, frame, np.frombuffer(background.ljust(4, b"\0"), np.uint8)[: frame.shape[2]])
    return arranged(pixels, color, cvt_color_luma)


def _with_exif(image: Any, content: bytes, color: bool | None) -> Array:
    return upright(arranged(_samples(image), color, cvt_color_luma), image.info.get("exif", b""), color)


def _jpeg2000(image: Any, content: bytes, color: bool | None) -> Array:
    pixels = _samples(image)
    require_bytes(8 * pixels.itemsize, color)
    return arranged((pixels >> 8).astype(np.uint8) if pixels.itemsize == 2 else pixels, color, cvt_color_luma)


def _low_bytes(layout: str) -> str:
    """Pillow keeps the high byte of 16-bit colour, so the other byte order gives the low one."""
    return layout.replace("a", "A")[:-1] + ("L" if layout.endswith("B") else "B")


def _tiff(image: Any, content: bytes, color: bool | None) -> Array:
    """By the rules of libtiff's RGBA interface, through which OpenCV reads."""
    tags = image.tag_v2
    bits, photometric, extra = tags.get(BITS, (1,))[0], tags.get(PHOTOMETRIC), tags.get(EXTRA_SAMPLES, ())
    if bits > 16 or tags.get(SAMPLE_FORMAT, (1,))[0] != 1 or image.mode == "LAB":
        raise InputError("it is a TIFF of Lab, signed, 32-bit or floating-point samples, which isobrew does not read")
    has_planes, is_raw = tags.get(PLANAR) == 2 and len(image.getbands()) > 1, image.tile[0][0] == "raw"
    if bits == 16 and has_planes and is_raw:
        raise InputError("it is an uncompressed TIFF of 16-bit planes, which isobrew does not read")
    require_bytes(bits, color)
    if extra == (1,):  # premultiplied already, which Pillow would undo, and in compressed planes still does
        _with_layout(image, lambda layout: layout.replace("a", "A"))
    if image.mode == "P" and max(colours := tags[COLOR_MAP]) < 256:  # old writers' bytes, in place of 16 bits
        image.putpalette(np.array(colours, np.uint8).reshape(3, -1).T.tobytes())
    pixels = _samples(image)
    if pixels.itemsize > 1:
        pixels = (pixels >> bits - 8).astype(np.uint8)
        pixels = ~pixels if photometric == 0 else pixels
    elif bits == 16:
        other = _with_layout(_open("TIFF", content), _low_bytes)
        pixels = (((pixels.astype(np.uint32) << 8 | _samples(other)) + 128) // 257).astype(np.uint8)
    if image.mode == "CMYK":
        light = 255 - pixels.astype(np.uint16)
        pixels = np.dstack([light[:, :, :3] * light[:, :, 3:] // 255, np.full_like(light[:, :, 3], 255)]).astype("u1")
    elif image.mode == "RGBA" and (extra == (2,) or (extra == (1,) and has_planes and not is_raw)):  # not premultiplied
        alpha = pixels[:, :, 3:].astype(np.uint16)
        pixels = np.dstack([(pixels[:, :, :3] * alpha + 127) // 255, alpha]).astype(np.uint8)
    elif image.mode == "LA":
        pixels = pixels[:, :, :1]
    return arranged(pixels, color)


# Never a format for which Pillow starts another program, as it does for EPS.
FORMATS = {
    "BMP": _bmp,
    "GIF": _gif,
    "TIFF": _tiff,
    "WEBP": _with_exif,
    "JPEG2000": _jpeg2000,
    "SUN": _sun,
    "AVIF": _with_exif,
}
