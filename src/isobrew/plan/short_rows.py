"""Moves the rounding of blocks into the product or map before it, and joins roundings of one value.

A rounding is any `Rows` as short as a block.
"""

import dataclasses

from isobrew.ir.extent import hint, is_symbolic, stays_equal, stays_multiple
from isobrew.ir.nodes import Loop, values_read, values_written
from isobrew.ir.rows import Rows
from isobrew.ir.tensor import Node, Tensor, Value

from .block_nodes import LENGTHS, BlockProduct, ShortRows
from .fusion import MAX_OPERANDS
from .rows import join_rows
from .unrolling import MIN_TAPS

MAX_STATES = 5


def with_short_rows(nodes: list[Node], parameters: set[Value]) -> list[Node]:
    """Leaves a program without block products as it is."""
    if not any(isinstance(node, BlockProduct) for node in nodes):
        return nodes
    result, from_parameters = list[Node](), set(parameters)
    for node in nodes:
        if from_parameters.issuperset(values_read(node)):
            from_parameters.update(values_written(node))
        if type(node) is Rows and not is_symbolic(*node.depth) and node.depth[0] in LENGTHS:
            node = ShortRows(**{field.name: getattr(node, field.name) for field in dataclasses.fields(node)})
            # Work on parameters must not join work on data, or it would be done again in every call.
            data = [tensor for tensor in node.reads() if tensor.value not in from_parameters]
            source = max(data or node.reads(), key=lambda tensor: hint(tensor.value.size), default=None)
            if source and _join_earlier(result, node, source):
                continue
        result.append(node)
    return result


def _join_earlier(nodes: list[Node], rows: ShortRows, source: Tensor) -> bool:
    """What else the rows need, such as the next layer's gains, moves up with them."""
    needed, moved = set[Value](values_read(rows)), list[Node]()
    indirect = set[Value]()
    for position in reversed(range(len(nodes))):
        host, written = nodes[position], values_written(nodes[position])
        if indirect.isdisjoint(written) and (joined := _joined(host, rows, source)):
            nodes[position:] = [*moved[::-1], joined, *(node for node in nodes[position + 1 :] if node not in moved)]
            return True
        if source.value in written:
            break
        if not needed.isdisjoint(written):
            moved.append(host)
            indirect.update(values_read(host))
            needed.update(values_read(host))
    return False


def _joined(host: Node, rows: ShortRows, source: Tensor) -> Rows | None:
    if isinstance(host, BlockProduct) and source.value in values_written(host):
        joined = _in_epilogue(host, rows, source)
    elif isinstance(host, Loop) and host.is_map and source.value in values_written(host):
        joined = _after_map(host, rows, source)
    else:
        joined = join_rows(host, rows) if isinstance(host, ShortRows) and source in host.reads() else None
    return joined if joined and len(joined.steps) <= MAX_STATES and len(joined.operands) <= MAX_OPERANDS else None


def _after_map(host: Loop, rows: ShortRows, source: Tensor) -> Rows | None:
    """The map as part of the rows, if those split its values' axes but read each element once."""
    reads = host.reads()
    if host.inner is not None or len(reads) >= MIN_TAPS or any(tensor.out_of_bounds_axes() for tensor in reads):
        return None
    if not (all(target.is_whole for target in host.targets) and reads_each_once(source)):
        return None
    operands, targets = (tuple(t.through(source) for t in ts) for ts in (host.operands, host.targets))
    first = dataclasses.replace(
        rows, operands=operands, targets=targets, results=host.results, initial=(), steps=(), merges=()
    )
    return join_rows(first, rows)


def reads_each_once(tensor: Tensor) -> bool:
    reached = [1] * len(tensor.origin)
    for extent, (axis, step) in reversed(list(zip(tensor.shape, tensor.axis_steps, strict=True))):
        if not (stays_equal(extent, 1) or stays_equal(step, reached[axis])):
            return False
        reached[axis] *= extent
    return stays_equal(tuple(reached), tensor.value.shape)


def _in_epilogue(host: BlockProduct, rows: ShortRows, source: Tensor) -> Rows | None:
    (length,), last = rows.depth, len(host.shape) - 1
    if any(tensor.out_of_bounds_axes() for tensor in (*host.operands, *host.targets)):
        return None
    if len(host.steps) == 1 and stays_multiple(length, *host.depth):
        shape = (*host.shape[:last], host.depth[0] // length)
        steps = [*((axis, 1) for axis in range(last)), (last + 1, length), (last + 1, 1)]
        operands, targets = (tuple(t.view((*shape, length), steps) for t in ts) for ts in (host.operands, host.targets))
        host = dataclasses.replace(host, shape=shape, depth=(length,), operands=operands, targets=targets)
    axes = _same_axes(source, next(target for target in host.targets if target.value is source.value))
    if axes is None or axes[-1] != source.ndim - 1:
        return None
    spanned = host.shape + host.depth
    operands, targets = (tuple(t.arranged(spanned, axes) for t in ts) for ts in (rows.operands, rows.targets))
    return join_rows(host, dataclasses.replace(rows, shape=host.shape, operands=operands, targets=targets))


def _same_axes(read: Tensor, stored: Tensor) -> list[int | None] | None:
    """For each axis of `stored` the one of `read` that takes the same steps, if they pair up but for extents of 1."""
    unpaired, axes = [axis for axis, extent in enumerate(read.shape) if extent != 1], list[int | None]()
    for extent, step in zip(stored.shape, stored.axis_steps, strict=True):
        same = [axis for axis in unpaired if stays_equal((read.shape[axis], read.axis_steps[axis]), (extent, step))]
        if not (same or stays_equal(extent, 1)):
            return None
        axes.append(unpaired.pop(unpaired.index(same[0])) if same else None)
    return None if unpaired else axes
