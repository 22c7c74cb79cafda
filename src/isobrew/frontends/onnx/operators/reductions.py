"""Operators that sum, or otherwise combine, along axes."""

from collections.abc import Callable, Sequence

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir.casts import converted
from isobrew.ir.integers import magnitude
from isobrew.ir.reduction import Tree, largest, reduce, sum_of, total
from isobrew.ir.scalar import Scalar, sqrt
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import FLOAT64
from isobrew.nn.reductions import arg_max, extreme, map_reduced, mean, without_axes
from isobrew.nn.shapes import axis_of

Reduction = Callable[[Tensor, Sequence[int], Tree], Tensor]


def _sum_of_squares(x: Tensor, axes: Sequence[int], tree: Tree) -> Tensor:
    return sum_of(lambda x: x * x, x, axes=axes, tree=tree)


def _length(x: Tensor, axes: Sequence[int], tree: Tree) -> Tensor:
    """That of integers is found in float64, where their squares cannot overflow."""
    return map_reduced(sqrt, _sum_of_squares(x if x.dtype.kind == "f" else converted(x, FLOAT64), axes, tree), axes)


def _reduction(name: str, reduction: Reduction) -> None:
    @operator(name, "keepdims noop_with_empty_axes", static="axes")
    def rule(call: NodeCall) -> Tensor:
        (x,) = call.tensors
        axes = call.axes(x.shape) or (() if call["noop_with_empty_axes"] else range(x.ndim))
        y = reduction(x, axes, call.arithmetic.onnx_tree)
        return converted(y if call["keepdims"] else without_axes(y, axes), x.dtype)


_reduction("ReduceSum", total)
_reduction("ReduceMean", mean)
_reduction("ReduceMax", lambda x, axes, tree: extreme(x, axes, 1, tree))
_reduction("ReduceMin", lambda x, axes, tree: extreme(x, axes, -1, tree))
_reduction("ReduceProd", lambda x, axes, tree: reduce(Scalar.__mul__, 1, lambda x: [x], [x], axes, tree)[0])
_reduction("ReduceSumSquare", _sum_of_squares)
_reduction("ReduceL1", lambda x, axes, tree: sum_of(lambda a: magnitude(a, x.dtype), x, axes=axes, tree=tree))
_reduction("ReduceL2", _length)


@operator("GlobalAveragePool", sign="kept")
@operator("GlobalMaxPool")
def global_pool(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    require(x.ndim > 2, f"its input has shape {x.shape}, but must have at least 3 axes")
    return (largest if call.node.type == "GlobalMaxPool" else mean)(x, range(2, x.ndim))


@operator("ArgMax", "axis keepdims select_last_index")
@operator("ArgMin", "axis keepdims select_last_index")
def index_of_extreme(call: NodeCall) -> Tensor:
    """NaN is passed over."""
    (x,) = call.tensors
    axis, sign = axis_of(x.shape, call["axis"]), 1 if call.node.type == "ArgMax" else -1
    require(x.shape[axis], f"axis {axis} of shape {x.shape} is empty")
    index = arg_max(x, axis, sign, takes_last=call["select_last_index"])
    return index if call["keepdims"] else without_axes(index, [axis])
