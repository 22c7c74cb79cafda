"""Matrix products and their gradients."""

import math

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.arithmetic import DEFAULT, Arithmetic
from isobrew.ir.extent import is_symbolic, stays_equal
from isobrew.ir.nodes import Loop, Reshape
from isobrew.ir.primitives import add, common_shape, matmul, reshape
from isobrew.ir.reduction import total
from isobrew.ir.tensor import Shape, Tensor, replaced

from .block_products import block_matmul
from .convolution import rounds_blocks, weight_gradient, without_subnormals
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


def times_weights(x: Tensor, weights: Tensor, arithmetic: Arithmetic) -> Tensor:
    """`matrix_product` for a right factor that the model holds. Blocks along data would let padding change bits."""
    is_matrix = weights.ndim == 2 and x.shape[-1:] == weights.shape[:1]
    if is_matrix and rounds_blocks(x, weights.shape[0], weights.shape[1], (), arithmetic):
        return block_matmul(x, weights)
    return matrix_product(x, weights)


def matrix_gradient(x: Tensor, dy: Tensor, arithmetic: Arithmetic = DEFAULT) -> Tensor:
    """dy^T x, summed over the rows in the order of a convolution's weight gradient."""
    return weight_gradient(x, dy, Sliding((), (), (), ()), 1, arithmetic)


def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """As NumPy's: a vector counts as a row on the left and as a column on the right, and leading axes broadcast."""
    require(a.ndim and b.ndim, f"cannot multiply shape {a.shape} by shape {b.shape}")
    left, right = a if a.ndim > 1 else reshape(a, (1, a.size)), b if b.ndim > 1 else reshape(b, (b.size, 1))
    y = matmul(left, right) if right.ndim == 2 else _batched(left, right)
    return reshape(y, (*y.shape[:-2], *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())))


def _batched(a: Tensor, b: Tensor) -> Tensor:
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    require(depth == b.shape[-2], f"cannot multiply shape {a.shape} by shape {b.shape}")
    if min(a.ndim, b.ndim) > 2 and (shared := _without_repeats(b)) and stays_equal(a.shape[-3], b.shape[-3]):
        # Grouped-query attention: the heads that share their keys and values are more rows of one product.
        heads = shared.shape[-3], b.shape[-3] // shared.shape[-3]
        left = reshape(a, (*a.shape[:-1], 1, depth)).split(a.ndim - 3, *heads)
        right = shared.arranged(
            (*shared.shape[:-2], 1, 1, columns, depth), [*range(b.ndim - 2), None, None, b.ndim - 1, b.ndim - 2]
        )
        spanned = common_shape([left, right])
        shape, groups = (*spanned[:-5], b.shape[-3], rows, columns), len(spanned) - 4
        factors = left.broadcast(spanned), right.broadcast(spanned)
        return primitives.contract(*factors, groups, 1, shape, lambda y: y.split(groups - 1, *heads))
    left = reshape(a, (*a.shape[:-1], 1, depth))
    right = reshape(b, (*b.shape[:-2], 1, depth, columns))
    right = right.transpose(*range(b.ndim - 1), b.ndim, b.ndim - 1)
    spanned = common_shape([left, right])
    shape = (*spanned[:-3], rows, columns)
    return primitives.contract(left.broadcast(spanned), right.broadcast(spanned), len(shape) - 2, 1, shape, lambda y: y)


def _without_repeats(x: Tensor) -> Tensor | None:
    """Each matrix of x once, if a broadcast and a reshape have made several neighbours of each, scaled or not."""
    maker, (axis, step) = x.value.node, x.axis_steps[-3]
    if not stays_equal((step, x.shape[-3:-2]), (1, x.value.shape[axis : axis + 1])) or x.out_of_bounds_axes():
        return None
    if isinstance(maker, Loop) and maker.is_map and len(maker.targets) == 1 and maker.targets[0].is_whole:
        operands = [operand.through(x) for operand in maker.operands]
        varying = [k for k, operand in enumerate(operands) if any(step for _, step in operand.axis_steps)]
        if len(varying) != 1 or not (shared := _without_repeats(operands[varying[0]])):
            return None
        operands = [shared if k in varying else t._replace(shape=shared.shape) for k, t in enumerate(operands)]
        return primitives.map(lambda *_: maker.results[0], *operands, dtype=x.dtype)
    if not isinstance(maker, Reshape) or (source := maker.source).ndim != len(x.value.shape) + 1:
        return None
    heads, repeats = source.shape[axis : axis + 2]
    merged = *source.shape[:axis], heads * repeats, *source.shape[axis + 2 :]
    if source.axis_steps[axis + 1][1] or is_symbolic(heads, repeats) or not stays_equal(merged, x.value.shape):
        return None
    if repeats < 2 or not heads:
        return None
    return source.at(axis + 1, 0).through(x._replace(shape=replaced(x.shape, x.ndim - 3, heads)))


def product_flops(left: Shape, right: Shape, result: Shape) -> int:
    """However the factors are transposed: (rows * depth) * (depth * columns) / (rows * columns) is depth squared."""
    return 2 * count(result) * math.isqrt(count(left) * count(right) // max(count(result), 1))
