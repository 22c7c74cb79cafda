"""Images resampled along their axes, at places that the host works out from the shapes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from isobrew.ir import primitives
from isobrew.ir.lookups import map_with_lookups
from isobrew.ir.primitives import literal, merged, scatter_add
from isobrew.ir.scalar import Scalar, constant, fma, to_int
from isobrew.ir.tensor import BROADCAST, Shape, Tensor
from isobrew.ir.types import Array

from .indexing import along

TAPS_TOGETHER = 4


def blend(low: Scalar, high: Scalar, share: Scalar) -> Scalar:
    return fma(high, share, low * (1 - share))


class Samples(NamedTuple):
    """For each output along an axis: the input at or before it, the one at or after it, and the latter's share."""

    low: Array
    high: Array
    share: Array

    def along(self, axis: int) -> list[Tensor]:
        return [literal(array.reshape(-1, *[1] * (3 - axis))) for array in self]


def aligned(given: int, wanted: int) -> Samples:
    gaps = max(wanted - 1, 1)
    low, rest = np.divmod(np.arange(wanted) * (given - 1), gaps)
    return Samples(low, low + (rest > 0), rest.astype(np.float32) / np.float32(gaps))


def resampled(x: Tensor, axis: int, samples: Samples) -> Tensor:
    def sample(read: Callable[[Scalar], Scalar], low: Scalar, high: Scalar, share: Scalar) -> list[Scalar]:
        return [blend(read(to_int(low)), read(to_int(high)), share)]

    return map_with_lookups(sample, x, axis, *samples.along(axis), inner=1)[0]


def resampled_gradient(dy: Tensor, axis: int, samples: Samples, given: int) -> Tensor:
    low, high, share = samples.along(axis)
    to_low, to_high = primitives.map_many(lambda dy, share: [dy * (1 - share), dy * share], dy, share)
    return primitives.add(scatter_add(to_low, axis, low, given), scatter_add(to_high, axis, high, given))


def zoomed(x: Tensor, zoom: Shape, size: Shape) -> Tensor:
    """Each pixel and its three neighbours give a block of outputs, so one kernel reads them with no lookup."""
    shape = (*x.shape[:3], zoom[0], x.shape[3], zoom[1])
    axis_steps = [(0, 1), (1, 1), (2, 1), BROADCAST, (3, 1), BROADCAST]
    corners = [primitives.window(x, shape, axis_steps, (0, 0, down, across)) for down in (0, 1) for across in (0, 1)]
    down, across = (
        literal(np.arange(n, dtype=np.float32) / n).broadcast(shape, a) for n, a in [(zoom[0], 3), (zoom[1], 5)]
    )
    blocks = primitives.map(
        lambda a, b, c, d, down, across: blend(blend(a, b, across), blend(c, d, across), down),
        *(*corners, down, across),
        inner=1,
    )
    return merged(merged(blocks, 4, 2), 2, 2).crop((0, 0, 0, 0), (*x.shape[:2], *size))


def weighted_taps(x: Tensor, axis: int, pixels: Array, weights: Array) -> Tensor:
    """The weighted sum of the taps, a few in each kernel."""

    def add_taps(read: Callable[[Scalar], Scalar], *elements: Scalar) -> list[Scalar]:
        total = elements[-1] if len(elements) % 2 else constant(0.0)
        for pixel, weight in zip(elements[::2], elements[1::2], strict=False):
            total = fma(read(pixel), weight, total)
        return [total]

    rows: list[Tensor] = []
    for pixel, weight in zip(pixels, weights, strict=True):
        rows += along(pixel, x.ndim, axis), along(weight, x.ndim, axis, x.dtype)
    so_far: list[Tensor] = []
    for start in range(0, len(rows), 2 * TAPS_TOGETHER):
        taps = rows[start : start + 2 * TAPS_TOGETHER]
        so_far = map_with_lookups(add_taps, x, axis, *taps, *so_far, inner=min(1, x.ndim - 1))
    return so_far[0]
