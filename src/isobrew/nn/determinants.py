"""Determinants, by Gaussian elimination with partial pivoting."""

from isobrew.ir import primitives
from isobrew.ir.primitives import coordinate, gather, reshape
from isobrew.ir.scalar import Scalar, convert, fma, select
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import INT64
from isobrew.limits import MAX_UNROLLED, within

from .reductions import arg_max


def _swapped(row: Scalar, pivot: Scalar) -> Scalar:
    row = convert(row, "long")
    return select(row.equals(0), pivot, select(row.equals(pivot), 0, row))


def _eliminated(x: Scalar, first: Scalar, above: Scalar, pivot: Scalar) -> Scalar:
    return fma(-select(pivot.equals(0), first, first / pivot), above, x)


def determinant(x: Tensor) -> Tensor:
    """Of the matrices in the last two axes. Each step leaves a matrix that is one row and one column smaller."""
    rows, columns, y = x.ndim - 2, x.ndim - 1, primitives.full((*x.shape[:-2], 1, 1), 1, x.dtype)
    within(x.shape[-1], MAX_UNROLLED, "the number of rows")
    for rest in reversed(range(x.shape[-1])):
        best = arg_max(primitives.map(abs, x.part(columns, 0, 1)), rows, 1, takes_last=False)
        x = gather(x, rows, primitives.map(_swapped, coordinate((rest + 1, 1), 0), best, dtype=INT64))
        top = x.part(rows, 0, 1)
        pivot = top.part(columns, 0, 1)
        y = primitives.map(lambda y, pivot, best: y * select(best > 0, -pivot, pivot), y, pivot, best)
        if rest:
            below = x.part(rows, 1, rest)
            parts = below.part(columns, 1, rest), below.part(columns, 0, 1), top.part(columns, 1, rest)
            x = primitives.map(_eliminated, *parts, pivot)
    return reshape(y, y.shape[:-2])
