"""Moves what a weight gradient does to boxes of pixels into the kernel that rounds their channels.

Apart, the sum over a box and the rounding by it would each read the whole value again, which would have to be stored.
"""

import math

from isobrew.ir.nodes import Loop, values_read, values_written
from isobrew.ir.scalar import Scalar, leaves, state
from isobrew.ir.tensor import BROADCAST, AxisStep, Node, Tensor, Value
from isobrew.ir.types import FLOAT32

from .block_nodes import BoxRows, ShortRows
from .operands import Operands, substitute
from .short_rows import reads_each_once

BOXES = 16, 32, 64  # pixels
MIN_ELEMENTS = 512  # of a box, which a warp takes


def with_box_rows(nodes: list[Node]) -> list[Node]:
    if not any(isinstance(node, ShortRows) for node in nodes):
        return nodes
    result, moved = list(nodes), set[Node]()
    hosts: dict[Value, int] = {}  # the first rounding that reads or writes a value, by position
    readers: dict[Value, list[Node]] = {}
    for node in nodes:
        for value in values_read(node):
            readers.setdefault(value, []).append(node)
    for position, node in enumerate(nodes):
        if isinstance(node, ShortRows):
            for value in values_read(node) + values_written(node):
                hosts.setdefault(value, position)
        elif isinstance(node, Loop) and (boxes := _boxes_of(node)) and boxes.value in hosts:
            host = result[hosts[boxes.value]]
            later = {each: None for value in values_written(node) for each in readers.get(value, ())}
            maps = [each for each in later if isinstance(each, Loop) and _maps_boxes(each, node, boxes)]
            if type(host) is ShortRows and (joined := _joined(host, node, maps, boxes)):
                result[hosts[boxes.value]] = joined
                moved |= {node, *maps}
    return [node for node in result if node not in moved]


def _boxes_of(fold: Loop) -> Tensor | None:
    """All that the node reads, if it is a fold over boxes that tile a value. Its last axis before them is channels."""
    if type(fold) is not Loop or fold.is_symbolic or fold.lookups or math.prod(fold.depth) not in BOXES:
        return None
    if len(reads := fold.reads()) != 1 or not fold.shape:
        return None
    if (boxes := reads[0]).dtype != FLOAT32 or boxes.shape != fold.shape + fold.depth:
        return None
    is_plain = all(step.kind == "float" for step in fold.steps) and not any(
        t.out_of_bounds_axes() for t in fold.targets
    )
    return boxes if is_plain and _tiles(boxes) and len(fold.live_states()) == len(fold.steps) else None


def _tiles(tensor: Tensor) -> bool:
    """Whether it reads each element of its value once."""
    order = sorted(range(tensor.ndim), key=lambda axis: -tensor.axis_steps[axis][1])
    return not any(tensor.origin) and reads_each_once(tensor.transpose(*order))


def _maps_boxes(node: Loop, fold: Loop, boxes: Tensor) -> bool:
    """Whether it maps each element of a box with the results of that box's fold, and wants channels contiguous."""
    if not (node.is_map and node.shape == boxes.shape and node.inner == len(fold.shape) - 1):
        return False
    allowed = [boxes, *(target.broadcast(boxes.shape, 0) for target in fold.targets)]
    return all(tensor in allowed for tensor in node.reads()) and all(target.is_whole for target in node.targets)


def _joined(rows: ShortRows, fold: Loop, maps: list[Loop], boxes: Tensor) -> BoxRows | None:
    (length,), channels = rows.depth, len(fold.shape) - 1
    operands = Operands(rows)
    found = [pair for pair in zip(rows.targets, rows.results, strict=True) if pair[0].value is boxes.value]
    found += [(tensor, operands.load(tensor)) for tensor in rows.reads() if tensor.value is boxes.value]
    if rows.is_symbolic or len(found) != 1 or fold.shape[-1] % length or not _tiles(found[0][0]):
        return None
    (own, element), kept = found[0], len(rows.steps)
    if leaves((element,))[1] or math.prod(fold.depth) * length % MIN_ELEMENTS:
        return None

    # The positions: boxes, blocks of channels, pixels in a box, channels in a block.
    shape = (*fold.shape[:-1], fold.shape[-1] // length, *fold.depth, length)
    in_boxes = [(axis, length if axis == channels else 1) for axis in range(boxes.ndim)] + [(channels, 1)]
    in_rows = _steps_through(own, boxes.view(shape, in_boxes))
    if not in_rows or in_rows[-1] != (own.ndim - 1, 1):
        return None

    def of_fold(roots: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
        placeholder = dict.fromkeys(fold.live_operands(), state(kept))
        return substitute(roots, placeholder, kept + 1)

    folded = of_fold(fold.results)
    results = [*rows.results, *folded]
    targets = [target.broadcast(boxes.shape, 0) for target in fold.targets]
    known = {boxes: state(kept), **dict(zip(targets, folded, strict=True))}
    for each in maps:
        results += substitute(each.results, {i: known[each.operands[i]] for i in each.live_operands()})
        targets += each.targets
    return BoxRows(
        shape=shape[:-1],
        depth=rows.depth,
        box=len(fold.depth),
        operands=tuple(tensor.view(shape, in_rows) for tensor in rows.operands),
        targets=(*(t.view(shape, in_rows) for t in rows.targets), *(t.view(shape, in_boxes) for t in targets)),
        results=tuple(results),
        initial=(*rows.initial, 0.0, *fold.initial),
        steps=(*rows.steps, element, *of_fold(fold.steps)),
        merges=rows.merges,
        inner=len(shape) - 1,
        serial=rows.serial,
    )


def _steps_through(own: Tensor, wanted: Tensor) -> list[AxisStep] | None:
    """How to view one tensor as another, if both tile one value and the first splits no axis but along its last."""
    steps = []
    for along, step in wanted.axis_steps:
        fitting = [(by, axis) for axis, (other, by) in enumerate(own.axis_steps) if by and other == along]
        if not step:
            steps.append(BROADCAST)
        elif [by for by, _ in fitting] in ([1], [own.shape[-1], 1]):
            by, axis = max(pair for pair in fitting if pair[0] <= step)
            steps.append((axis, step // by))
        else:
            return None
    return steps
