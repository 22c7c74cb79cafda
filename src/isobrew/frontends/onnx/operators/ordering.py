"""Operators that follow the order along an axis: running sums and products, and TopK."""

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir.primitives import gather
from isobrew.ir.reduction import Combine
from isobrew.ir.scalar import Scalar
from isobrew.ir.tensor import Tensor
from isobrew.nn.scans import delayed, flipped, scan
from isobrew.nn.shapes import axis_of
from isobrew.nn.sorting import sort_order


def _running(name: str, combine: Combine, identity: float) -> None:
    @operator(name, "exclusive reverse", static="axis")
    def rule(call: NodeCall) -> Tensor:
        (x,) = call.tensors
        axis = axis_of(x.shape, call.number("axis"))
        y = scan(combine, identity, flipped(x, axis) if call["reverse"] else x, axis)
        y = delayed(y, axis, abs(identity)) if call["exclusive"] else y
        return flipped(y, axis) if call["reverse"] else y


_running("CumSum", Scalar.__add__, -0.0)
_running("CumProd", Scalar.__mul__, 1.0)


@operator("TopK", "axis k largest sorted", static="K", outputs=2)
def top_k(call: NodeCall) -> list[Tensor]:
    """The result is sorted even if it need not be."""
    (x,), k = call.tensors, call.number("K", call["k"])
    axis, last = axis_of(x.shape, call["axis"]), x.ndim - 1
    require(0 <= k <= x.shape[axis], f"it cannot take {k} elements from axis {axis} of shape {x.shape}")
    rows = x.transpose(*(other for other in range(x.ndim) if other != axis), axis)
    order = sort_order(rows, k, descending=call["largest"] != 0).transpose(*range(axis), last, *range(axis, last))
    return [gather(x, axis, order), order]
