"""Images resampled along their axes, at places that the host works out from the shapes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from isobrew.ir import primitives
from isobrew.ir.extent import fixed
from isobrew.ir.lookups import map_with_lookups
from isobrew.ir.primitives import literal, merged, scatter_add, tabulated
from isobrew.ir.reduction import total
from isobrew.ir.scalar import Scalar, constant, fma
from isobrew.ir.tensor import BROADCAST, Shape, Tensor
from isobrew.ir.types import INT32, Array

TAPS_TOGETHER = 4


def blend(low: Scalar, high: Scalar, share: Scalar) -> Scalar:
    return fma(high, share, low * (1 - share))


class Samples(NamedTuple):
    """For each output along an axis: the input at or before it, the one at or after it, and the latter's share."""

    low: Array
    high: Array
    share: Array


Sampling = Callable[[int, int], Samples]  # from the given extent and the wanted one


def _rows(table: Tensor, rank: int, axis: int) -> list[Tensor]:
    """Each row of a matrix, lying along that axis."""
    shape, axes = (table.shape[1], *[1] * (rank - axis - 1)), (0, *[None] * (rank - axis - 1))
    return [table.at(0, row).arranged(shape, axes) for row in range(table.shape[0])]


def _samples(sampling: Sampling, given: int, wanted: int, axis: int, may_copy: bool = False) -> list[Tensor]:
    def table(given: int, wanted: int) -> Array:
        rows = np.array(sampling(given, wanted), np.float64)
        if may_copy and not rows[2].any():
            rows[1], rows[2] = -1, -0.0  # reads 0, so the blend adds minus zero, which changes no number
        return rows

    pixels = tabulated(lambda *sizes: table(*sizes)[:2], (given, wanted), (2, wanted), INT32)
    shares = tabulated(lambda *sizes: table(*sizes)[2:], (given, wanted), (1, wanted))
    return [*_rows(pixels, 4, axis), *_rows(shares, 4, axis)]


def aligned(given: int, wanted: int) -> Samples:
    gaps = max(wanted - 1, 1)
    low, rest = np.divmod(np.arange(wanted) * (given - 1), gaps)
    return Samples(low, low + (rest > 0), rest.astype(np.float32) / np.float32(gaps))


def preceding(given: int, wanted: int) -> Samples:
    """Output i is input floor(i * given / wanted)."""
    pixels = np.arange(wanted) * given // wanted
    return Samples(pixels, pixels, np.zeros(wanted, np.float32))


def _blocks(large: Tensor, copies: Shape) -> Tensor:
    """Views (N, C, H * down, W * across) as (N, C, H, down, W, across)."""
    down, across = copies
    return large.split(3, large.shape[3] // across, across).split(2, large.shape[2] // down, down)


def repeated(x: Tensor, copies: Shape) -> Tensor:
    """Each pixel as a block of that size."""
    (batch, channels, height, width), (down, across) = x.shape, copies
    blocks = x.arranged((batch, channels, height, down, width, across), (0, 1, 2, None, 3, None))
    return primitives.assemble(
        (batch, channels, height * down, width * across), [blocks], [lambda y: _blocks(y, copies)]
    )


def repeated_gradient(dy: Tensor, copies: Shape) -> Tensor:
    sums = total(_blocks(dy, copies), (3, 5))
    return primitives.reshape(sums, (*sums.shape[:3], sums.shape[4]))


def resampled(x: Tensor, axis: int, sampling: Sampling, wanted: int, may_copy: bool = False) -> Tensor:
    """With `may_copy`, the inputs are copied if no output has a share. A blend would turn infinities into NaN."""

    def sample(read: Callable[[Scalar], Scalar], low: Scalar, high: Scalar, share: Scalar) -> list[Scalar]:
        return [blend(read(low), read(high), share)]

    return map_with_lookups(sample, x, axis, *_samples(sampling, x.shape[axis], wanted, axis, may_copy), inner=1)[0]


def picked(x: Tensor, axis: int, sampling: Sampling, wanted: int) -> Tensor:
    """For a sampling that never has a share."""
    return primitives.gather(x, axis, _samples(sampling, x.shape[axis], wanted, axis)[0])


def resampled_gradient(dy: Tensor, axis: int, sampling: Sampling, given: int) -> Tensor:
    low, high, share = _samples(sampling, given, dy.shape[axis], axis)
    to_low, to_high = primitives.map_many(lambda dy, share: [dy * (1 - share), dy * share], dy, share)
    return primitives.add(scatter_add(to_low, axis, low, given), scatter_add(to_high, axis, high, given))


def zoomed(x: Tensor, zoom: Shape, size: Shape) -> Tensor:
    """Each pixel and its three neighbours give a block of outputs, so one kernel reads them with no lookup."""
    zoom = fixed(zoom)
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


def weighted_taps(x: Tensor, axis: int, pixels: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of the taps, a few in each kernel. The pixels and their weights have a row for each tap."""

    def add_taps(read: Callable[[Scalar], Scalar], *elements: Scalar) -> list[Scalar]:
        result = elements[-1] if len(elements) % 2 else constant(0.0)
        for pixel, weight in zip(elements[::2], elements[1::2], strict=False):
            result = fma(read(pixel), weight, result)
        return [result]

    rows = [row for pair in zip(*(_rows(t, x.ndim, axis) for t in (pixels, weights)), strict=True) for row in pair]
    so_far: list[Tensor] = []
    for start in range(0, len(rows), 2 * TAPS_TOGETHER):
        taps = rows[start : start + 2 * TAPS_TOGETHER]
        so_far = map_with_lookups(add_taps, x, axis, *taps, *so_far, inner=min(1, x.ndim - 1))
    return so_far[0]
