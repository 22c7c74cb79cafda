"""Computes only one row of a value of which only that row is read, as a classifier reads only its first token."""

import dataclasses
from collections.abc import Iterable
from math import prod

from isobrew.ir.extent import stays_equal
from isobrew.ir.nodes import Contraction, Loop, Reshape, values_read
from isobrew.ir.rows import Rows
from isobrew.ir.tensor import INTEGERS, Node, Tensor, Value, replaced

Positions = dict[int, int]  # by axis, the only position that is read along it


def narrow(nodes: list[Node], wanted: Iterable[Value]) -> list[Node]:
    read: dict[Value, Positions] = {value: {} for value in (*wanted, INTEGERS)}
    smaller: dict[Value, tuple[Value, int]] = {}  # what replaces a value, and the axis that has shrunk
    result = []
    for node in reversed(nodes):
        for axis, position in read.get(node.targets[0].value, {}).items():
            if found := _narrowed(node, axis, position, read):
                node, axes = found
                for value, along in axes.items():
                    smaller[value] = Value(replaced(value.shape, along, 1), node, value.dtype), along
                    smaller[value][0].serial = value.serial
                break
        is_plain = type(node) is Reshape or (_is_plain(node) and not node.lookups)  # type: ignore[attr-defined]
        for tensor in node.reads():
            known = read.get(tensor.value)
            if known is None or known:
                read[tensor.value] = _common(_positions(tensor), known) if is_plain else {}
        result.append(node)
    return [_rewritten(node, smaller) for node in reversed(result)] if smaller else nodes


def _is_plain(node: Node) -> bool:
    return type(node) in (Loop, Contraction, Rows)


def _positions(tensor: Tensor) -> Positions:
    still = {axis for axis, step in tensor.value.axis_steps if step} - {a for a, step in tensor.axis_steps if step}
    return {axis: tensor.origin[axis] for axis in sorted(still)} if still and not tensor.out_of_bounds_axes() else {}


def _common(found: Positions, known: Positions | None) -> Positions:
    if known is None:
        return found
    return {axis: at for axis, at in found.items() if axis in known and stays_equal(at, known[axis])}


def _row(tensor: Tensor, axis: int, position: int, keeps_axis: bool = True) -> Tensor:
    extent = [1] * keeps_axis
    steps = [(k, 1) for k in range(tensor.ndim) if keeps_axis or k != axis]
    return tensor.view(replaced(tensor.shape, axis, *extent), steps, replaced((0,) * tensor.ndim, axis, position))


def _narrowed(
    node: Node, axis: int, position: int, read: dict[Value, Positions]
) -> tuple[Node, dict[Value, int]] | None:
    """The node for that position along its first value's axis alone, and that axis in each of its values."""
    first = node.targets[0]
    if isinstance(node, Reshape):
        source, place = node.source, (prod(first.shape[:axis]), first.shape[axis])
        for k, extent in enumerate(source.shape):
            if stays_equal((prod(source.shape[:k]), extent), place):
                return Reshape(_row(source, k, position), (_row(first, axis, position),)), {first.value: axis}
        return None
    if not (isinstance(node, Loop) and _is_plain(node)):
        return None
    spans = range(len(node.shape) - isinstance(node, Contraction))  # columns are packed in panels
    k = next((k for k in spans if stays_equal(first.axis_steps[k], (axis, 1))), -1)
    if k < 0 or not all(_writes_rows(target, k, position, read.get(target.value, {})) for target in node.targets):
        return None
    keeps_axis = not isinstance(node, Rows)  # which has no axes of extent 1

    def cut(tensor: Tensor) -> Tensor:
        return _row(tensor, k, position, keeps_axis)

    shape = replaced(node.shape, k, *[1] * keeps_axis)
    made = dataclasses.replace(
        node, shape=shape, operands=tuple(map(cut, node.operands)), targets=tuple(map(cut, node.targets))
    )
    if isinstance(made, Contraction):
        made = made.with_factors(cut)
    elif isinstance(made, Rows):
        made.inner = len(shape)
    return made, {target.value: target.axis_steps[k][0] for target in node.targets}


def _writes_rows(target: Tensor, axis: int, position: int, read: Positions) -> bool:
    """Whether step i along the axis writes row i of the value, of which only that position is read."""
    along, step = target.axis_steps[axis]
    movers = [k for k, (moved, by) in enumerate(target.axis_steps) if by and moved == along]
    return (
        movers == [axis]
        and along in read
        and stays_equal(
            (step, target.origin[along], target.shape[axis], read[along]), (1, 0, target.value.shape[along], position)
        )
    )


def _rewritten(node: Node, smaller: dict[Value, tuple[Value, int]]) -> Node:
    def moved(tensor: Tensor) -> Tensor:
        if tensor.value not in smaller:
            return tensor
        value, axis = smaller[tensor.value]
        return tensor._replace(value=value, origin=replaced(tensor.origin, axis, 0))

    if smaller.keys().isdisjoint((*values_read(node), *(target.value for target in node.targets))):
        return node
    if isinstance(node, Reshape):
        return Reshape(moved(node.source), tuple(map(moved, node.targets)))
    assert isinstance(node, Loop)
    made = dataclasses.replace(node, operands=tuple(map(moved, node.operands)), targets=tuple(map(moved, node.targets)))
    return made.with_factors(moved) if isinstance(made, Contraction) else made
