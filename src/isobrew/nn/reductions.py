"""Means, and the largest elements and their places, along axes."""

import math
from collections.abc import Iterator, Sequence

from isobrew.ir import primitives
from isobrew.ir.casts import cast
from isobrew.ir.functions import larger, smaller
from isobrew.ir.integers import in_order, quotient
from isobrew.ir.primitives import coordinate, integers, reshape
from isobrew.ir.reduction import Tree, largest, last_where, reduce, sum_of, total
from isobrew.ir.scalar import Scalar, convert, maximum, minimum, select, to_float
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import BOOL, INT32, INT64, UINT32, UINT64, DType, limits


def without_axes(y: Tensor, axes: Sequence[int]) -> Tensor:
    return y.transpose(*(axis for axis in range(y.ndim) if axis not in axes))


def map_reduced(
    function: primitives.ScalarFunction, y: Tensor, axes: Sequence[int], *others: Tensor, dtype: DType | None = None
) -> Tensor:
    """Maps a reduction's result. Without its axes of extent 1, the function joins the reduction's kernel."""
    return reshape(primitives.map(function, without_axes(y, axes), *others, dtype=dtype), y.shape)


def mean(x: Tensor, axes: Sequence[int], tree: Tree = Tree.BALANCED) -> Tensor:
    """Integers are summed in 64 bits, and their mean is rounded towards zero."""
    population = integers((), (), math.prod(x.shape[axis] for axis in axes))
    if x.dtype.kind == "f":
        return map_reduced(lambda y, n: y / convert(n, y.kind), total(x, axes, tree), axes, population)
    wide = UINT64 if x.dtype.kind == "u" else INT64

    def divided(y: Scalar, n: Scalar) -> Scalar:
        return cast(quotient(y, convert(n, "long"), wide), wide, x.dtype)

    sums = sum_of(lambda a: cast(a, x.dtype, wide), x, axes=axes, tree=tree)
    return map_reduced(divided, sums, axes, population, dtype=x.dtype)


def extreme(x: Tensor, axes: Sequence[int], sign: int, tree: Tree = Tree.BALANCED) -> Tensor:
    """The maximum, or with a negative sign the minimum. A NaN stays. Of no elements, it is the type's other end."""
    dtype, combine = x.dtype, larger if sign > 0 else smaller
    if dtype == BOOL:
        return reduce(Scalar.__or__ if sign > 0 else Scalar.__and__, sign < 0, lambda a: [a], [x], axes, tree)[0]
    identity = limits({UINT32: INT32, UINT64: INT64}.get(dtype, dtype))[sign < 0]  # as `in_order` gives it
    (found,) = reduce(combine, identity, lambda a: [in_order(a, dtype)], [x], axes, tree)
    return found if found.dtype == dtype else map_reduced(lambda a: in_order(a, dtype), found, axes, dtype=dtype)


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
    """The first or last index of the largest sign * x, as an int64.

    As in a scan that compares each element with the best so far, NaN is passed over, unless it comes first.
    """
    numbers = x
    if x.dtype.kind == "f":
        numbers = primitives.map(lambda x: select(x.equals(x), x, -sign * math.inf), x)
    combine, nowhere = (maximum, -1) if takes_last else (minimum, 2**31 - 1)

    def candidate(index: Scalar, key: Scalar, best: Scalar) -> list[Scalar]:
        return [select(key.equals(best), index, nowhere)]

    def chosen(index: Scalar, first: Scalar) -> Scalar:
        return convert(select(first.equals(first), index, 0), "long")

    operands = [coordinate(x.shape, axis), x, extreme(numbers, [axis], sign)]
    (found,) = reduce(combine, nowhere, candidate, operands, [axis])
    first = (x if x.shape[axis] else found).at(axis, 0)
    return map_reduced(chosen, found, [axis], first, dtype=INT64)
