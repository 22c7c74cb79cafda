"""Matrix products and convolutions of 8-bit integers less their zero points, summed exactly in wrapping int32.

sum((a - p) (b - q)) = sum(a b) - p sum(b - q) - q sum(a), so the contraction sees only bytes: unsigned ones on the
left and signed ones on the right, four to a word. A zero point of None is 0.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.primitives import integers, literal, reshape
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import Scalar, select
from isobrew.ir.tensor import BROADCAST, Shape, Tensor, replaced
from isobrew.ir.types import INT16, INT32, UINT32

from .matrices import matrix_product
from .sliding import Sliding, fold_taps, patches

INT8, UINT8 = map(np.dtype, ("i1", "u1"))
MAX_DEPTH = 2**31 // 255**2  # terms whose sum cannot overflow


def _quarters(x: Tensor, axis: int) -> list[Tensor]:
    """An exact sum has no order, so a word takes a byte from each quarter of the axis, which vectors load directly."""
    length = -(-x.shape[axis] // 4)
    padded = primitives.pad(x, (0,) * x.ndim, replaced(x.shape, axis, 4 * length))
    return [padded.part(axis, k * length, length) for k in range(4)]


def _word(parts: Sequence[Scalar], flips_signs: bool = False) -> Scalar:
    word = functools.reduce(Scalar.__or__, ((part & 255) << 8 * k for k, part in enumerate(parts)))
    return word ^ 0x80808080 if flips_signs else word


def _signed_words(b: Tensor, axis: int) -> Tensor:
    if b.dtype == UINT8:
        b = primitives.map(lambda b: b - 128, b, dtype=INT8)
    return primitives.map(lambda *parts: _word(parts), *_quarters(b, axis), dtype=INT32)


def _or_zero(zero: Tensor | None) -> Tensor:
    return zero or integers((), (), 0)


def _centred_sums(
    multiply: Callable[[Tensor], Tensor],
    a: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_zero: Tensor | None,
    b_sums: Tensor,
    ones: Shape,
) -> Tensor:
    """`multiply` gives the sums of a's unsigned bytes times a tensor, such as b or ones in one column's shape."""
    a_shift, b_shift = 128 * (a.dtype == INT8), 128 * (b.dtype == UINT8)
    row_sums = multiply(literal(1, INT8).broadcast(ones)) if b_zero or b_shift else None
    y = multiply(b)  # last, so that the corrections join its kernel
    if a_zero or a_shift:
        y = primitives.map(lambda y, p, sums: y - (p + a_shift) * sums, y, _or_zero(a_zero), b_sums, dtype=INT32)
    if row_sums:
        y = primitives.map(lambda y, q, sums: y - (q - b_shift) * sums, y, _or_zero(b_zero), row_sums, dtype=INT32)
    return y


def integer_product(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    """(a - a_zero) (b - b_zero), as NumPy's matmul. The zero points broadcast, and do not vary along the sum."""
    require(
        a.ndim and b.ndim and a.shape[-1] == b.shape[max(b.ndim - 2, 0)],
        f"cannot multiply shape {a.shape} by shape {b.shape}",
    )
    left, right = a if a.ndim > 1 else reshape(a, (1, a.size)), b if b.ndim > 1 else reshape(b, (b.size, 1))
    depth = right.ndim - 2
    words = primitives.map(
        lambda *parts: _word(parts, a.dtype == INT8), *_quarters(left, left.ndim - 1), dtype=UINT32, inner=left.ndim - 1
    )
    b_sums = sum_of(Scalar.__sub__, right, _or_zero(b_zero), axes=[depth])

    def multiply(factor: Tensor) -> Tensor:
        return matrix_product(words, _signed_words(factor, factor.ndim - 2))

    y = _centred_sums(multiply, a, a_zero, right, b_zero, b_sums, (a.shape[-1], 1))
    return reshape(y, (*y.shape[:-2], *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())))


def _padded_words(x: Tensor, zero: Tensor | None, sliding: Sliding, size: Shape, groups: int) -> Tensor:
    """(batch, groups, words of channels, *size), with the zero point as the padding."""
    is_signed, grouped = x.dtype == INT8, x.split(1, groups, x.shape[1] // groups)
    words = primitives.map(lambda *parts: _word(parts, is_signed), *_quarters(grouped, 2), dtype=UINT32, inner=2)
    before, shape = (0, 0, 0, *sliding.pad), (*words.shape[:3], *size)
    if not primitives.pad(words, before, shape).out_of_bounds_axes():
        return words
    inside = primitives.pad(primitives.full(x.shape[2:], 1), sliding.pad, size)

    def padded(word: Scalar, inside: Scalar, zero: Scalar) -> Scalar:
        return select(inside > 0, word, _word([zero] * 4, is_signed))

    return primitives.map(padded, primitives.pad(words, before, shape), inside, _or_zero(zero), dtype=UINT32, inner=2)


def _depthwise(x: Tensor, weights: Tensor, sliding: Sliding, grid: Shape) -> Tensor:
    taps = patches(x, sliding, grid)
    spread = weights.arranged(taps.shape, [None, 0, *[None] * sliding.rank, *range(2, weights.ndim)])
    return fold_taps(lambda total, a, w: [total + a * w], [0], taps, spread, axes=sliding.rank, dtype=INT32)[0]


def integer_convolution(
    x: Tensor,
    x_zero: Tensor | None,
    weights: Tensor,
    weights_zero: Tensor | None,
    sliding: Sliding,
    grid: Shape,
    groups: int,
) -> Tensor:
    """`grid` counts the windows. x has one zero point, and the weights one, or a vector of one for each filter."""
    rank, (filters, channels), batch = sliding.rank, weights.shape[:2], x.shape[0]
    zeros = _or_zero(weights_zero).broadcast(weights.shape, 0)
    if channels == 1 and filters == groups:
        x = primitives.map(Scalar.__sub__, x, _or_zero(x_zero), dtype=INT16)
        return _depthwise(x, primitives.map(Scalar.__sub__, weights, zeros, dtype=INT16, inner=0), sliding, grid)
    words = _padded_words(x, x_zero, sliding, sliding.covered(grid), groups)
    windows = patches(words, sliding._replace(pad=(0,) * rank), grid)
    pixels, taps = [*range(3, 3 + rank)], [*range(3 + rank, 3 + 2 * rank)]

    def multiply(factor: Tensor) -> Tensor:
        width = factor.shape[0] // groups
        shape = (groups, batch, *grid, width, *sliding.kernel, words.shape[2])
        left = windows.arranged(shape, [1, 0, *pixels, None, *taps, 2])
        right = _signed_words(factor, 1).split(0, groups, width)
        right = right.arranged(shape, [0, None, *[None] * rank, 1, *range(3, 3 + rank), 2])
        place = [(1, width), (0, 1), *((2 + k, 1) for k in range(rank)), (1, 1)]
        result = (batch, factor.shape[0], *grid)
        y = primitives.contract(left, right, 1, rank + 1, result, lambda y: y.view(shape[: len(place)], place))
        if factor is weights or groups == 1:
            return y
        each = y.view((batch, groups, filters // groups, *grid), [(0, 1), (1, 1), BROADCAST, *place[2:-1]])
        return primitives.merged(each, 1, 2)

    along = (filters, *[1] * rank)
    sums = reshape(sum_of(Scalar.__sub__, weights, zeros, axes=range(1, weights.ndim)), along)
    zero = weights_zero and reshape(weights_zero.broadcast((filters,)), along)
    return _centred_sums(multiply, x, x_zero, weights, zero, sums, (groups, *weights.shape[1:]))
