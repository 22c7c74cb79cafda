"""The weights of OpenCV's five ways to resize bytes, along one axis."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from isobrew.ir.types import Array

from .kernels import padded

WEIGHT_BITS = 11
# For each new position, the first old one that it reads; and the weights, taps x new. Past an edge, pixels repeat.
Taps = tuple[Array, Array]
Filter = Callable[[int, int], Taps]


class Method(NamedTuple):
    rows: Filter
    columns: Filter
    sums: str  # "short" cuts the blends of columns to 16 bits, "exact" keeps all 32, and "float" is float32
    divisor: int = 1  # of a sum in float32


def method(name: str, old: tuple[int, int], new: tuple[int, int]) -> Method:
    """How cv2.INTER_<name> takes one height and width to another."""
    if old == new:
        name = "NEAREST"
    if name != "AREA":
        return METHODS[name]
    if new[0] > old[0] or new[1] > old[1]:
        return Method(_widening_area, _widening_area_columns, "short")
    if old[0] % new[0] or old[1] % new[1]:
        return Method(_area, _area, "float")
    block = old[0] // new[0], old[1] // new[1]
    return METHODS["LINEAR"] if block == (2, 2) else Method(_blocks, _blocks, "float", math.prod(block))


@functools.lru_cache(8192)  # random windows have some thousands of sizes, and making a table holds the GIL
def table(taps: Filter, old: int, new: int, in_floats: bool) -> tuple[int, bytes]:
    """The number of taps, and rows of whole vectors of 32 bits: the first positions, and then each tap's weights."""
    first, weights = taps(old, new)
    rows = np.zeros((1 + len(weights), padded(new)), np.int32)
    rows[0, :new] = first
    rows[1:, :new] = weights.astype(np.float32).view(np.int32) if in_floats else np.rint(weights * 2**WEIGHT_BITS)
    return len(weights), rows.tobytes()


def _centres(old: int, new: int) -> tuple[Array, Array]:
    """The old position before each new one's centre, and how far on that lies."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    return np.floor(centres), centres - np.floor(centres)


def _nearest(old: int, new: int) -> Taps:
    return np.floor(np.arange(new) * (1 / (new / old))), np.ones((1, new))


def _linear(old: int, new: int) -> Taps:
    before, x = _centres(old, new)
    return before, np.array([1 - x, x])


def _widening_area(old: int, new: int) -> Taps:
    """A blend only where a new pixel straddles two old ones."""
    before = _nearest(old, new)[0]
    x = np.maximum(np.arange(1, new + 1) - (before + 1) * (new / old), 0).astype(np.float32)
    x -= np.floor(x)
    return before, np.array([1 - x, x])


def _for_columns(taps: Filter, old: int, new: int) -> Taps:
    """Past an edge a column has one weight, while a row keeps both, whose terms are cut short separately."""
    before, weights = taps(old, new)
    weights[:, (before < 0) | (before >= old - 1)] = [[1], [0]]
    return before, weights


_widening_area_columns = functools.partial(_for_columns, _widening_area)


def _cubic(old: int, new: int) -> Taps:
    """Keys' kernel with a = -3/4."""
    before, x = _centres(old, new)
    outer = ((-0.75 * (x + 1) + 3.75) * (x + 1) - 6) * (x + 1) + 3
    left, right = ((1.25 * d - 2.25) * d * d + 1 for d in (x, 1 - x))
    return before - 1, np.array([outer, left, right, 1 - outer - left - right])


def _lanczos(old: int, new: int) -> Taps:
    """sin(pi d) sin(pi d / 4) / d^2 at a distance d, scaled to a sum of 1. The first factor only gives a sign."""
    before, x = _centres(old, new)
    distances = x.astype(np.float64) + np.arange(3, -5, -1)[:, None]
    angles, series = distances * (math.pi / 4), np.zeros_like(distances)
    for k in range(10, -1, -1):  # sin(angle) / angle, since libraries' sines differ
        series = series * (angles * angles) + (-1) ** k / math.factorial(2 * k + 1)
    signs = np.array([[-1], [1]] * 4)
    weights = (signs * series / np.where(distances == 0, 1e-30, distances)).astype(np.float32)
    return before - 3, weights * (1 / functools.reduce(np.add, weights))


def _area(old: int, new: int) -> Taps:
    """The share of a new pixel that each old one covers. Slivers up to a thousandth of an old one are left out."""
    size = 1 / (new / old)
    start = np.arange(new) * size
    edges = np.floor(start) + np.arange(math.ceil(size) + 1)[:, None]
    covered = np.minimum(edges + 1, np.minimum(start + size, old)) - np.maximum(edges, start)
    return edges[0], np.where(covered > 1e-3, covered, 0) / np.minimum(size, old - start)


def _blocks(old: int, new: int) -> Taps:
    return np.arange(0, old, old // new), np.ones((old // new, new))


METHODS = {
    "NEAREST": Method(_nearest, _nearest, "exact"),
    "LINEAR": Method(_linear, functools.partial(_for_columns, _linear), "short"),
    "CUBIC": Method(_cubic, _cubic, "exact"),
    "LANCZOS4": Method(_lanczos, _lanczos, "exact"),
}
