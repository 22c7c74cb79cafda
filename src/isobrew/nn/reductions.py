"""Means, and the places of the largest elements, along axes."""

import math
from collections.abc import Iterator, Sequence

from isobrew.ir import primitives
from isobrew.ir.primitives import coordinate, number, reshape
from isobrew.ir.reduction import Tree, largest, last_where, total
from isobrew.ir.scalar import Scalar, from_bits, select, to_float
from isobrew.ir.tensor import Tensor, replaced


def without_axes(y: Tensor, axes: Sequence[int]) -> Tensor:
    return y.transpose(*(axis for axis in range(y.ndim) if axis not in axes))


def map_reduced(function: primitives.ScalarFunction, y: Tensor, axes: Sequence[int], *others: Tensor) -> Tensor:
    """Maps a reduction's result. Without its axes of extent 1, the function joins the reduction's kernel."""
    return reshape(primitives.map(function, without_axes(y, axes), *others), y.shape)


def mean(x: Tensor, axes: Sequence[int], tree: Tree = Tree.BALANCED) -> Tensor:
    population = number(math.prod(x.shape[axis] for axis in axes))
    return map_reduced(lambda y, n: y / from_bits(n), total(x, axes, tree), axes, population)


def _follows(key: Scalar, position: Scalar, last_key: Scalar, last_position: Scalar) -> Scalar:
    return (key < last_key) | (key.equals(last_key) & (to_float(position) < last_position))


def descending(x: Tensor, axis: int) -> Iterator[Tensor]:
    """The index of the largest element along the axis, then of the next, and so on."""
    keys = primitives.map(lambda a: select(a.equals(a), a, -math.inf), x)
    best = largest(keys, [axis])
    index = last_where(Scalar.equals, keys, best, axis=axis)
    while True:
        yield index
        order = keys, coordinate(x.shape, axis), best, index
        best = largest(primitives.map(lambda *a: select(_follows(*a), a[0], -math.inf), *order), [axis])
        index = last_where(lambda most, *a: _follows(*a) & a[0].equals(most), best, *order, axis=axis)


def arg_max(x: Tensor, axis: int, sign: int, takes_last: bool) -> Tensor:
    """The first or last index of the largest sign * x. NaN counts as minus infinity."""
    keys = primitives.map(lambda x: select(x.equals(x), x * sign, -math.inf), x)
    best, last = largest(keys, [axis]), x.shape[axis] - 1
    if takes_last:
        return last_where(Scalar.equals, keys, best, axis=axis)
    axis_steps = [(k, -1 if k == axis else 1) for k in range(x.ndim)]
    backwards = keys.view(x.shape, axis_steps, replaced((0,) * x.ndim, axis, last))
    from_end = last_where(Scalar.equals, backwards, best, axis=axis)
    return map_reduced(lambda index, end: from_bits(end) - index, from_end, [axis], number(last))
