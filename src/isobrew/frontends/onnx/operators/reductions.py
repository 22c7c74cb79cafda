"""Operators that sum, or otherwise combine, along axes."""

import math
from collections.abc import Callable, Sequence

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.functions import larger, smaller
from isobrew.ir.primitives import number, reshape
from isobrew.ir.reduction import Combine, largest, last_where, reduce, sum_of, total
from isobrew.ir.scalar import Scalar, from_bits, maximum, select, sqrt
from isobrew.ir.tensor import Tensor, replaced
from isobrew.nn.shapes import axis_of

from .elementwise import held_as

Reduction = Callable[[Tensor, Sequence[int]], Tensor]


def _dropping(y: Tensor, axes: Sequence[int]) -> Tensor:
    return y.transpose(*(axis for axis in range(y.ndim) if axis not in axes))


def _finished(function: primitives.ScalarFunction, y: Tensor, axes: Sequence[int], *others: Tensor) -> Tensor:
    """Without the axes of extent 1, the function joins the reduction's kernel."""
    return reshape(primitives.map(function, _dropping(y, axes), *others), y.shape)


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    population = number(math.prod(x.shape[axis] for axis in axes))
    return _finished(lambda y, n: y / from_bits(n), total(x, axes), axes, population)


def _combining(combine: Combine, identity: float) -> Reduction:
    return lambda x, axes: reduce(combine, identity, lambda x: [x], [x], axes)[0]


def _sum_of_squares(x: Tensor, axes: Sequence[int]) -> Tensor:
    return sum_of(lambda x: x * x, x, axes=axes)


def _reduction(name: str, reduction: Reduction) -> None:
    @operator(name, "keepdims noop_with_empty_axes", settings="axes")
    def rule(call: NodeCall) -> Tensor:
        (x,), dtype = call.tensors, call.node.result_type
        axes = call.axes(x.shape) or (() if call["noop_with_empty_axes"] else range(x.ndim))
        y = reduction(x, axes)
        if dtype.kind != "f":  # the largest of no booleans is false
            y = primitives.map(lambda y: held_as(maximum(y, 0.0) if dtype.kind == "b" else y, dtype), y)
        return y if call["keepdims"] else _dropping(y, axes)


_reduction("ReduceSum", total)
_reduction("ReduceMean", mean)
_reduction("ReduceMax", _combining(larger, -math.inf))
_reduction("ReduceMin", _combining(smaller, math.inf))
_reduction("ReduceProd", _combining(Scalar.__mul__, 1.0))
_reduction("ReduceSumSquare", _sum_of_squares)
_reduction("ReduceL1", lambda x, axes: sum_of(abs, x, axes=axes))
_reduction("ReduceL2", lambda x, axes: _finished(sqrt, _sum_of_squares(x, axes), axes))


@operator("GlobalAveragePool")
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
    require(last := x.shape[axis], f"axis {axis} of shape {x.shape} is empty")
    keys = primitives.map(lambda x: select(x.equals(x), x * sign, -math.inf), x)
    best = largest(keys, [axis])
    if call["select_last_index"]:
        index = last_where(Scalar.equals, keys, best, axis=axis)
    else:
        axis_steps = [(k, -1 if k == axis else 1) for k in range(x.ndim)]
        backwards = keys.view(x.shape, axis_steps, replaced((0,) * x.ndim, axis, last - 1))
        from_end = last_where(Scalar.equals, backwards, best, axis=axis)
        index = _finished(lambda index, end: from_bits(end) - index, from_end, [axis], number(last - 1))
    return index if call["keepdims"] else _dropping(index, [axis])
