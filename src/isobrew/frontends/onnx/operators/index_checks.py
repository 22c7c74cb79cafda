"""Checks an operand whose rows hold an index for each of several axes, or other numbers beside an index."""

from isobrew.errors import require
from isobrew.frontends.onnx.host_values import require_indices
from isobrew.frontends.onnx.operator import NodeCall
from isobrew.ir import primitives
from isobrew.ir.primitives import integers
from isobrew.ir.scalar import Scalar, convert, select
from isobrew.ir.size_values import follows_extents, size_values
from isobrew.ir.types import Array


def _on_host(call: NodeCall, position: int) -> Array | None:
    """An operand's value, if the host has it without fixing a dynamic axis."""
    if not (call.is_known(position) and follows_extents([call.tensors[position]])):
        return call.known(position)
    return arrays[0] if (arrays := size_values([call.tensors[position]])) else None


def check_column(call: NodeCall, position: int, column: int, extent: int, signed: bool) -> None:
    """Fails, now or in the pass, unless each index is from 0, or if `signed` from -extent, up to extent - 1."""
    indices, names = call.tensors[position], call.node.operands

    def alone(index: Scalar, end: Scalar, distance: Scalar) -> Scalar:
        return select(distance.equals(0), index if signed else select(index < 0, convert(end, index.kind), index), 0)

    if (known := _on_host(call, position)) is not None:
        require(signed or all(n >= 0 for n in known[..., column].flat), f'"{names[position]}" holds a negative index')
        require_indices(known[..., column], extent)
    else:  # the other columns are checked as zeros, so that an error names the right element
        distances = integers(indices.shape[-1:], [1], -column)
        checked = primitives.map(alone, indices, integers((), (), extent), distances, dtype=indices.dtype)
        operands = dict(zip(filter(None, names), call.tensors, strict=True))
        call.inside(call.node, operands | {names[position]: checked}).indices(position, extent)
