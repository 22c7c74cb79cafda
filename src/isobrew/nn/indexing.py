"""Elements picked, repeated or rearranged."""

import itertools
from collections.abc import Iterable

import numpy as np

from isobrew.ir import primitives
from isobrew.ir.lookups import map_with_lookups
from isobrew.ir.primitives import literal, reshape
from isobrew.ir.tensor import Shape, Tensor, replaced
from isobrew.ir.types import INT32, Array, DType

from .shapes import checked_shape


def along(values: Array, rank: int, axis: int, dtype: DType = INT32) -> Tensor:
    """A vector that the host has worked out, as a tensor that lies along one axis."""
    return reshape(literal(values, dtype), replaced((1,) * rank, axis, len(values)))


def repeated(x: Tensor, counts: Shape, each: bool) -> Tensor:
    """Repeats `each` element, or else the whole, so many times along each axis."""
    shape = checked_shape(tuple(n * times for n, times in zip(x.shape, counts, strict=True)))
    pairs = [
        [(n, axis), (times, None)][:: 1 if each else -1]
        for axis, (n, times) in enumerate(zip(x.shape, counts, strict=True))
    ]
    return joined(
        x.arranged([n for pair in pairs for n, _ in pair], [a for pair in pairs for _, a in pair]), shape, [2] * x.ndim
    )


def joined(x: Tensor, shape: Shape, runs: list[int]) -> Tensor:
    """Copies x with each run of its axes joined into one. Unlike `reshape`, it keeps the channels innermost."""

    def place(result: Tensor) -> Tensor:
        first = 0
        for run in runs:
            result, first = result.split(first, *x.shape[first : first + run]), first + run
        return result

    return primitives.assemble(shape, [x], [place])


def parts(x: Tensor, axis: int, extents: Iterable[int]) -> list[Tensor]:
    bounds = itertools.accumulate(extents, initial=0)
    return [x.part(axis, start, end - start) for start, end in itertools.pairwise(bounds)]


def shuffled_channels(x: Tensor, rows: int, columns: int) -> Tensor:
    """By lookup: a transposed view would leave vectors only as long as the number of groups."""
    if not x.size:
        return x
    order = along(np.arange(rows * columns).reshape(rows, columns).T.ravel(), x.ndim - 1, 0)
    return map_with_lookups(lambda read, channel: [read(channel)], x, 1, order, inner=1)[0]
