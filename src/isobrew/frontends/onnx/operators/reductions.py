"""Operators that sum, or otherwise combine, along axes."""

import math
from collections.abc import Callable, Sequence

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.functions import larger, smaller
from isobrew.ir.reduction import Combine, Tree, largest, reduce, sum_of, total
from isobrew.ir.scalar import Scalar, maximum, sqrt
from isobrew.ir.tensor import Tensor
from isobrew.nn.reductions import arg_max, map_reduced, mean, without_axes
from isobrew.nn.shapes import axis_of

from .elementwise import held_as

Reduction = Callable[[Tensor, Sequence[int], Tree], Tensor]


def _combining(combine: Combine, identity: float) -> Reduction:
    return lambda x, axes, tree: reduce(combine, identity, lambda x: [x], [x], axes, tree)[0]


def _sum_of_squares(x: Tensor, axes: Sequence[int], tree: Tree) -> Tensor:
    return sum_of(lambda x: x * x, x, axes=axes, tree=tree)


def _reduction(name: str, reduction: Reduction) -> None:
    @operator(name, "keepdims noop_with_empty_axes", static="axes")
    def rule(call: NodeCall) -> Tensor:
        (x,), dtype = call.tensors, call.node.result_type
        axes = call.axes(x.shape) or (() if call["noop_with_empty_axes"] else range(x.ndim))
        y = reduction(x, axes, call.arithmetic.onnx_tree)
        if dtype.kind != "f":  # the largest of no booleans is false
            y = primitives.map(lambda y: held_as(maximum(y, 0.0) if dtype.kind == "b" else y, dtype), y)
        return y if call["keepdims"] else without_axes(y, axes)


_reduction("ReduceSum", total)
_reduction("ReduceMean", mean)
_reduction("ReduceMax", _combining(larger, -math.inf))
_reduction("ReduceMin", _combining(smaller, math.inf))
_reduction("ReduceProd", _combining(Scalar.__mul__, 1.0))
_reduction("ReduceSumSquare", _sum_of_squares)
_reduction("ReduceL1", lambda x, axes, tree: sum_of(abs, x, axes=axes, tree=tree))
_reduction("ReduceL2", lambda x, axes, tree: map_reduced(sqrt, _sum_of_squares(x, axes, tree), axes))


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
