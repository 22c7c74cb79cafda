"""Checks of indices beyond `NodeCall.indices`: of one column of an operand, or of numbers that may not be negative."""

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


def check_range(call: NodeCall, position: int, extent: int, column: int | None = None, signed: bool = False) -> None:
    """Fails, now or in the pass, unless each index is from 0, or if `signed` from -extent, up to extent - 1."""
    indices, names = call.tensors[position], call.node.operands
    if (known := _on_host(call, position)) is not None:
        known = known if column is None else known[..., column]
        require(signed or all(index >= 0 for index in known.flat), f'"{names[position]}" must not be negative')
        return require_indices(known, extent)

    def checked(index: Scalar, end: Scalar, distance: Scalar) -> Scalar:
        return select(distance.equals(0), index if signed else select(index < 0, convert(end, index.kind), index), 0)

    distances = integers((), ()) if column is None else integers(indices.shape[-1:], [1], -column)
    alone = primitives.map(checked, indices, integers((), (), extent), distances, dtype=indices.dtype)
    operands = dict(zip(filter(None, names), call.tensors, strict=True))
    call.inside(call.node, operands | {names[position]: alone}).indices(position, extent)
    return None
