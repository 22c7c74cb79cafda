"""The p-norms, along axes and over windows."""

from collections.abc import Sequence

from isobrew.ir import primitives
from isobrew.ir.functions import power
from isobrew.ir.reduction import Tree, sum_of
from isobrew.ir.scalar import Scalar, sqrt
from isobrew.ir.tensor import Shape, Tensor

from .reductions import map_reduced
from .sliding import Sliding, fold_taps, patches


def _root(x: Scalar, p: float) -> Scalar:
    return sqrt(x) if p == 2 else power(x, 1 / p)


def norm(x: Tensor, p: float, axes: Sequence[int], tree: Tree = Tree.BALANCED) -> Tensor:
    """(sum of |x|^p)^(1/p)."""
    return map_reduced(lambda y: _root(y, p), sum_of(lambda x: power(abs(x), p), x, axes=axes, tree=tree), axes)


def norm_pool(x: Tensor, p: float, sliding: Sliding, grid: Shape) -> Tensor:
    powers = patches(primitives.map(lambda x: power(abs(x), p), x), sliding, grid)
    (sums,) = fold_taps(lambda so_far, x: [so_far + x], [0.0], powers, axes=sliding.rank, dtype=x.dtype)
    return primitives.map(lambda y: _root(y, p), sums)
