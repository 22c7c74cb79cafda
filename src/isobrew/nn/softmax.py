"""Softmax, its logarithm, and their gradients."""

from isobrew.ir import primitives
from isobrew.ir.functions import exp, log
from isobrew.ir.reduction import Tree, largest, sum_of, sums, total
from isobrew.ir.scalar import Scalar, constant, select
from isobrew.ir.tensor import Tensor


def softmax(x: Tensor, axis: int, tree: Tree = Tree.BALANCED) -> Tensor:
    exponentials = primitives.map(lambda x, peak: exp(x - peak), x, largest(x, [axis], tree))
    return primitives.map(lambda e, whole: e / whole, exponentials, total(exponentials, [axis], tree))


def log_softmax(x: Tensor, axis: int) -> Tensor:
    lowered = primitives.map(lambda x, peak: x - peak, x, largest(x, [axis]))
    return primitives.map(lambda x, whole: x - log(whole), lowered, sum_of(exp, lowered, axes=[axis]))


def precise_log_softmax(x: Tensor, axis: int, tree: Tree) -> Tensor:
    """The peaks' terms, which are 1, are summed apart, so that a probability near 1 keeps its small logarithm."""

    def terms(x: Scalar) -> list[Scalar]:
        return [select(x.equals(0), constant(1, x.kind), 0), select(x.equals(0), 0.0, exp(x))]

    def log_of_sum(peaks: Scalar, rest: Scalar) -> Scalar:
        rounded = peaks + rest
        return log(rounded) + (rest - (rounded - peaks)) / rounded

    shifted = primitives.map(Scalar.__sub__, x, largest(x, [axis], tree))
    return primitives.map(
        Scalar.__sub__, shifted, primitives.map(log_of_sum, *sums(terms, shifted, axes=[axis], tree=tree))
    )


def softmax_gradient(y: Tensor, dy: Tensor, axis: int) -> Tensor:
    expected = sum_of(lambda y, dy: y * dy, y, dy, axes=[axis])
    return primitives.map(lambda y, dy, expected: (dy - expected) * y, y, dy, expected)


def log_softmax_gradient(y: Tensor, dy: Tensor, axis: int) -> Tensor:
    return primitives.map(lambda y, dy, whole: dy - exp(y) * whole, y, dy, total(dy, [axis]))
