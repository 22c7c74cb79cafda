"""Operators that sum, or otherwise combine, along axes."""

from collections.abc import Callable, Sequence

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.casts import converted
from isobrew.ir.functions import exp, log
from isobrew.ir.integers import magnitude
from isobrew.ir.reduction import Tree, largest, reduce, sum_of, total
from isobrew.ir.scalar import Scalar, convert, is_finite, select, sqrt
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import BOOL, FLOAT64
from isobrew.nn.norms import norm
from isobrew.nn.reductions import arg_max, extreme, map_reduced, mean, without_axes
from isobrew.nn.shapes import axis_of, count

Reduction = Callable[[Tensor, Sequence[int], Tree], Tensor]


def _sum_of_squares(x: Tensor, axes: Sequence[int], tree: Tree) -> Tensor:
    return sum_of(lambda x: x * x, x, axes=axes, tree=tree)


def _length(x: Tensor, axes: Sequence[int], tree: Tree) -> Tensor:
    """That of integers is found in float64, where their squares cannot overflow."""
    return map_reduced(sqrt, _sum_of_squares(_real(x), axes, tree), axes)


def _real(x: Tensor) -> Tensor:
    return x if x.dtype.kind == "f" else converted(x, FLOAT64)


def _log_of_exponentials(x: Tensor, axes: Sequence[int], tree: Tree) -> Tensor:
    """peak + ln(sum of e^(x - peak)), which cannot overflow."""
    peaks = map_reduced(lambda peak: select(is_finite(peak), peak, 0.0), largest(_real(x), axes, tree), axes)
    sums = sum_of(lambda x, peak: exp(x - peak), _real(x), peaks, axes=axes, tree=tree)
    return primitives.map(lambda peak, whole: peak + log(whole), peaks, sums)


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
_reduction("ReduceLogSum", lambda x, axes, tree: map_reduced(log, total(_real(x), axes, tree), axes))
_reduction("ReduceLogSumExp", _log_of_exponentials)


@operator("GlobalAveragePool", sign="kept")
@operator("GlobalMaxPool")
def global_pool(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    require(x.ndim > 2, f"its input has shape {x.shape}, but must have at least 3 axes")
    return (largest if call.node.type == "GlobalMaxPool" else mean)(x, range(2, x.ndim))


@operator("GlobalLpPool", "p")
def global_norm(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    require(x.ndim > 2, f"its input has shape {x.shape}, but must have at least 3 axes")
    require(call["p"] > 0, f"p must be positive, but is {call['p']}")
    return norm(x, call["p"], range(2, x.ndim))


@operator("LpNormalization", "axis", choices={"p": (1, 2)})
def unit_vectors(call: NodeCall) -> Tensor:
    """A vector of zeros stays one."""
    (x,) = call.tensors
    lengths = norm(x, call["p"], [axis_of(x.shape, call["axis"])], call.arithmetic.onnx_tree)
    return primitives.map(lambda x, length: select(length.equals(0), 0.0, x / length), x, lengths)


@operator("MeanVarianceNormalization", "axes epsilon")
def standardized(call: NodeCall) -> Tensor:
    """(x - mean) / (sqrt(variance) + epsilon)."""
    (x,), tree, epsilon = call.tensors, call.arithmetic.onnx_tree, call.number("epsilon", 1e-9)
    axes = call.axes(x.shape) or range(x.ndim)
    centred = primitives.map(Scalar.__sub__, x, mean(x, axes, tree))
    variance = mean(primitives.map(lambda x: x * x, centred), axes, tree)
    return primitives.map(lambda x, variance: x / (sqrt(variance) + epsilon), centred, variance)


@operator("Hardmax", "axis")
def hardmax(call: NodeCall) -> Tensor:
    """Before opset 13, the axis and all later ones count as one."""
    (x,) = call.tensors
    axis = axis_of(x.shape, call["axis"])
    if not x.size:
        return x
    rows = x if call.node.version >= 13 else primitives.reshape(x, (*x.shape[:axis], count(x.shape, axis)))
    operands = primitives.coordinate(rows.shape, axis), arg_max(rows, axis, 1, takes_last=False)
    marks = primitives.map(lambda own, best: convert(own, "long").equals(best), *operands, dtype=BOOL)
    return primitives.reshape(converted(marks, x.dtype), x.shape)


@operator("ArgMax", "axis keepdims select_last_index")
@operator("ArgMin", "axis keepdims select_last_index")
def index_of_extreme(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    axis, sign = axis_of(x.shape, call["axis"]), 1 if call.node.type == "ArgMax" else -1
    require(x.shape[axis], f"axis {axis} of shape {x.shape} is empty")
    index = arg_max(x, axis, sign, takes_last=call["select_last_index"])
    return index if call["keepdims"] else without_axes(index, [axis])
