"""Matrix products and their gradients."""

import math

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.primitives import add, common_shape, matmul, reshape
from isobrew.ir.reduction import total
from isobrew.ir.tensor import Shape, Tensor

from .convolution import weight_gradient, without_subnormals
from .shapes import count
from .sliding import Sliding


class Dense:
    """x weights^T + bias over the last axis, as InnerProduct computes it."""

    def __init__(self, weights: Tensor, *bias: Tensor) -> None:
        self.weights, self.bias = without_subnormals(weights), bias

    def __call__(self, x: Tensor) -> Tensor:
        return add(matmul(x, self.weights.transpose(1, 0)), *self.bias)

    def input_gradient(self, dy: Tensor) -> Tensor:
        return matmul(dy, self.weights)

    def parameter_gradients(self, x: Tensor, dy: Tensor) -> list[Tensor]:
        x, dy = (reshape(t, (count(t.shape, 0, -1), t.shape[-1])) for t in (x, dy))
        return [matrix_gradient(x, dy), *(total(dy, [0]).at(0, 0) for _ in self.bias)]


def matrix_gradient(x: Tensor, dy: Tensor) -> Tensor:
    """dy^T x, summed over the rows in the order of a convolution's weight gradient."""
    return weight_gradient(x, dy, Sliding((), (), (), ()))


def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """As NumPy's: a vector counts as a row on the left and as a column on the right, and leading axes broadcast."""
    require(a.ndim and b.ndim, f"cannot multiply shape {a.shape} by shape {b.shape}")
    left, right = a if a.ndim > 1 else reshape(a, (1, a.size)), b if b.ndim > 1 else reshape(b, (b.size, 1))
    y = matmul(left, right) if right.ndim == 2 else _batched(left, right)
    return reshape(y, (*y.shape[:-2], *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())))


def _batched(a: Tensor, b: Tensor) -> Tensor:
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    require(depth == b.shape[-2], f"cannot multiply shape {a.shape} by shape {b.shape}")
    left = reshape(a, (*a.shape[:-1], 1, depth))
    right = reshape(b, (*b.shape[:-2], 1, depth, columns))
    right = right.transpose(*range(b.ndim - 1), b.ndim, b.ndim - 1)
    spanned = common_shape([left, right])
    shape = (*spanned[:-3], rows, columns)
    return primitives.contract(left.broadcast(spanned), right.broadcast(spanned), len(shape) - 2, 1, shape, lambda y: y)


def product_flops(left: Shape, right: Shape, result: Shape) -> int:
    """However the factors are transposed: (rows * depth) * (depth * columns) / (rows * columns) is depth squared."""
    return 2 * count(result) * math.isqrt(count(left) * count(right) // max(count(result), 1))
