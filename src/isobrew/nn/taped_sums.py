"""Sums, products and convolutions of taped arrays, each with its gradients."""

from collections.abc import Sequence

from isobrew.ir import primitives
from isobrew.ir.arithmetic import Arithmetic
from isobrew.ir.scalar import select, to_float
from isobrew.ir.tensor import Shape, Tensor

from . import convolution
from .expressions import Expression, combined
from .matrices import matrix_gradient, matrix_product
from .reductions import extreme
from .shapes import count
from .sliding import Sliding
from .tape import Taped


def total(x: Taped, axes: Sequence[int]) -> Taped:
    """The axes stay, with extent 1."""
    return Taped(x.value.total(axes), (x, lambda dy: Expression.of(dy.tensor.broadcast(x.shape))))


def largest(x: Taped, axes: Sequence[int]) -> Taped:
    """A NaN stays. Equal maxima share the gradient equally."""
    y, given = Expression.of(extreme(x.tensor, axes, 1)), Expression.of(x.tensor)

    def back(dy: Expression) -> Expression:
        ties = combined(lambda x, y: to_float(x.equals(y)), given, y).total(axes)
        share = Expression.of(combined(lambda dy, ties: dy / ties, dy, ties).tensor)
        return combined(lambda x, y, share: select(x.equals(y), share, 0.0), given, y, share)

    return Taped(y, (x, back))


def _swapped(x: Tensor) -> Tensor:
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)


def product(a: Taped, b: Taped) -> Taped:
    """(..., rows, depth) times (..., depth, columns). The leading axes broadcast."""
    left, right = a.tensor, b.tensor

    def to_left(dy: Expression) -> Expression:
        return Expression.of(matrix_product(dy.tensor, _swapped(right))).summed_to(a.shape)

    def to_right(dy: Expression) -> Expression:
        if right.ndim > 2:
            return Expression.of(matrix_product(_swapped(left), dy.tensor)).summed_to(b.shape)
        x, flat_dy = (primitives.reshape(t, (count(t.shape, 0, -1), t.shape[-1])) for t in (left, dy.tensor))
        return Expression.of(_swapped(matrix_gradient(x, flat_dy)))

    return Taped(matrix_product(left, right), (a, to_left), (b, to_right))


def gathered(x: Taped, axis: int, indices: Tensor) -> Taped:
    """`primitives.gather`. The indices get no gradient."""

    def back(dy: Expression) -> Expression:
        return Expression.of(primitives.scatter_add(dy.tensor, axis, indices, x.shape[axis])).summed_to(x.shape)

    return Taped(primitives.gather(x.tensor, axis, indices), (x, back))


def convolved(x: Taped, weights: Taped, sliding: Sliding, groups: int, arithmetic: Arithmetic) -> Taped:
    images, filters, how = x.tensor, weights.tensor, (groups, arithmetic)
    return Taped(
        convolution.convolve(images, filters, sliding, *how),
        (x, lambda dy: Expression.of(convolution.input_gradient(dy.tensor, filters, sliding, x.shape[2:], *how))),
        (weights, lambda dy: Expression.of(convolution.weight_gradient(images, dy.tensor, sliding, *how))),
    )


def deconvolved(x: Taped, weights: Taped, sliding: Sliding, size: Shape, groups: int, arithmetic: Arithmetic) -> Taped:
    """The transpose of `convolved` for images of that size."""
    images, filters, how = x.tensor, weights.tensor, (groups, arithmetic)
    return Taped(
        convolution.input_gradient(images, filters, sliding, size, *how),
        (x, lambda dy: Expression.of(convolution.convolve(dy.tensor, filters, sliding, *how))),
        (weights, lambda dy: Expression.of(convolution.weight_gradient(dy.tensor, images, sliding, *how))),
    )
