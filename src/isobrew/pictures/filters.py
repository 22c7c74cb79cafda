"""OpenCV's filters for bytes of channels x height x width."""

import functools
from collections.abc import Callable

import numpy as np

from isobrew.ir.types import Array

from .colours import convert, from_ycrcb, to_ycrcb
from .images import decode, encode

GAUSSIAN = 9, 29, 55, 70, 55, 29, 9  # sigma 1.5, in 256ths
TILES, CLIP_LIMIT = 8, 4


def decolorize(planes: Array) -> Array:
    """Each channel becomes 0.114 B + 0.587 G + 0.299 R."""
    blue, green, red = planes.astype(np.uint32)
    return np.array([3735 * blue + 19235 * green + 9798 * red + 2**14 >> 15] * 3, np.uint8)


def blur(planes: Array) -> Array:
    """A Gaussian of 7 by 7, over edges that are mirrored."""
    (_, height, width), sums = planes.shape, np.pad(planes, [(0, 0), (3, 3), (3, 3)], "reflect").astype(np.uint32)
    sums = functools.reduce(np.add, (weight * sums[:, :, k : k + width] for k, weight in enumerate(GAUSSIAN)))
    sums = functools.reduce(np.add, (weight * sums[:, k : k + height] for k, weight in enumerate(GAUSSIAN)))
    return np.asarray(sums + 2**15 >> 16, np.uint8)


def erode(planes: Array) -> Array:
    """The least of each pixel and its four neighbours."""
    wide = np.pad(planes, [(0, 0), (1, 1), (1, 1)], "edge")
    neighbours = wide[:, :-2, 1:-1], wide[:, 2:, 1:-1], wide[:, 1:-1, :-2], wide[:, 1:-1, 2:]
    return np.asarray(functools.reduce(np.minimum, neighbours, planes))


def posterize(planes: Array) -> Array:
    """The middle of each run of 64 levels."""
    return np.asarray(planes & 0xC0 | 0x20)


def through_jpeg(planes: Array, quality: int) -> Array:
    return decode(encode(planes.transpose(1, 2, 0), "jpg", quality=quality), None).transpose(2, 0, 1)


def equalize(planes: Array) -> Array:
    """Maps each level of luma to the share of the pixels up to it, the darkest level aside."""
    return _in_luma(_equalized, planes)


def equalize_locally(planes: Array) -> Array:
    """CLAHE: a map for each of 8 by 8 tiles, from a clipped histogram, blended between the tiles' centres."""
    return _in_luma(_equalized_locally, planes)


def _in_luma(change: Callable[[Array], Array], planes: Array) -> Array:
    if len(planes) == 1:
        return change(planes[0])[None]
    luma, *chroma = convert(to_ycrcb, planes)
    return convert(from_ycrcb, np.array([change(luma), *chroma]))


def _levels(counts: Array, total: int) -> Array:
    return np.asarray(np.rint(counts.astype(np.float32) * (np.float32(255) / np.float32(total))))


def _equalized(plane: Array) -> Array:
    counts = np.bincount(plane.ravel(), minlength=256)
    counts[plane.min()] = 0
    return np.asarray(_levels(counts.cumsum(), counts.sum())[plane], np.uint8) if counts.any() else plane


def _equalized_locally(plane: Array) -> Array:
    whole = plane
    if any(side % TILES for side in plane.shape):  # then OpenCV lengthens both sides
        whole = np.pad(plane, [(0, TILES - side % TILES) for side in plane.shape], "reflect")
    height, width = (side // TILES for side in whole.shape)
    tiles = whole.reshape(TILES, height, TILES, width).swapaxes(1, 2).reshape(TILES**2, -1)
    counts = np.array([np.bincount(tile, minlength=256) for tile in tiles])
    counts = np.minimum(counts, max(CLIP_LIMIT * height * width // 256, 1))
    each, rest = np.divmod(height * width - counts.sum(1, keepdims=True), 256)
    turn, gap = np.divmod(np.arange(256), 256 // np.maximum(rest, 1))
    counts += each + ((gap == 0) & (turn < rest))  # what was clipped is spread evenly
    maps = _levels(counts.cumsum(1), height * width).reshape(TILES, TILES, 256)
    (up, down, y), (left, right, x) = _between_tiles(len(plane), height), _between_tiles(plane.shape[1], width)
    upper, lower = (
        maps[row[:, None], left, plane] * (1 - x) + maps[row[:, None], right, plane] * x for row in (up, down)
    )
    return np.asarray(np.rint(upper * (1 - y[:, None]) + lower * y[:, None]), np.uint8)


def _between_tiles(pixels: int, tile: int) -> tuple[Array, Array, Array]:
    place = np.arange(pixels, dtype=np.float32) * (np.float32(1) / np.float32(tile)) - np.float32(0.5)
    before = np.floor(place).astype(np.intp)
    return np.maximum(before, 0), np.minimum(before + 1, TILES - 1), place - np.floor(place)
