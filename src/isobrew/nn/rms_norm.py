"""Normalization by the root of the mean square."""

from isobrew.ir import primitives
from isobrew.ir.reduction import Tree
from isobrew.ir.scalar import sqrt
from isobrew.ir.tensor import Tensor

from .reductions import mean


def rms_norm(x: Tensor, scale: Tensor, first: int, epsilon: float, tree: Tree) -> tuple[Tensor, Tensor]:
    """x * factor * scale, and that factor: 1 / sqrt(mean(x^2) + epsilon) over the axes from `first` on."""
    squares = mean(primitives.map(lambda x: x * x, x), range(first, x.ndim), tree)
    factor = primitives.map(lambda squares: 1 / sqrt(squares + epsilon), squares)
    return primitives.map(lambda x, factor, scale: x * factor * scale, x, factor, scale.broadcast(x.shape)), factor
