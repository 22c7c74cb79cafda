"""Joins reductions along rows, and the maps before, between and after them, into one `Rows` node."""

import dataclasses
from collections.abc import Callable

from isobrew.ir.extent import stays_equal
from isobrew.ir.nodes import Loop
from isobrew.ir.rows import Rows
from isobrew.ir.tensor import Node, Shape, Tensor

from .operands import Operands, substitute


def with_whole_reductions(nodes: list[Node]) -> list[Node]:
    """The folds that are no longer read stay in the list, for `prune` to drop."""
    return [node.whole if isinstance(node, Loop) and node.whole else node for node in nodes]


def join_rows(producer: Node, consumer: Node) -> Rows | None:
    """Both as one node, if one is a `Rows`, and the consumer reads each of the producer's elements at its place."""
    model = producer if isinstance(producer, Rows) else consumer
    assert isinstance(model, Rows)
    first, second = _as_rows(producer, model), _as_rows(consumer, model)
    if not (first and second):
        return None
    stored = {target.value: (target, result) for target, result in zip(first.targets, first.results, strict=True)}
    operands, loads = Operands(first), {}
    for i in second.live_operands():
        tensor = second.operands[i]
        if tensor.value not in stored:
            loads[i] = operands.load(tensor)
            continue
        target, loads[i] = stored[tensor.value]
        if not stays_equal((tensor.origin, tensor.axis_steps), (target.origin, target.axis_steps)):
            return None
    return dataclasses.replace(
        first,
        operands=tuple(operands.tensors),
        initial=first.initial + second.initial,
        steps=first.steps + substitute(second.steps, loads, len(first.steps)),
        merges=first.merges + second.merges,
        targets=first.targets + second.targets,
        results=first.results + substitute(second.results, loads, len(first.steps)),
        serial=model.serial,
    )


def _as_rows(node: Node, model: Rows) -> Rows | None:
    """The node over the model's positions, if it is a `Rows` or a map that has those or one for each row."""
    if isinstance(node, Rows):
        return node if stays_equal((node.shape, node.depth), (model.shape, model.depth)) else None
    if not (isinstance(node, Loop) and node.is_map and node.inner is None):
        return None
    spread = _spreading(node.shape, model)
    is_stored_once = len({target.value for target in node.targets}) == len(node.targets)
    if not (spread and is_stored_once) or any(t.out_of_bounds_axes() for t in (*node.reads(), *node.targets)):
        return None
    return Rows(
        shape=model.shape,
        depth=model.depth,
        operands=tuple(map(spread, node.operands)),
        targets=tuple(map(spread, node.targets)),
        results=node.results,
        inner=model.inner,
    )


def _spreading(shape: Shape, model: Rows) -> Callable[[Tensor], Tensor] | None:
    axes, spanned = [axis for axis, extent in enumerate(shape) if extent != 1], model.shape + model.depth
    extents = tuple(shape[axis] for axis in axes)
    if not (stays_equal(extents, spanned) or stays_equal(extents, model.shape)):
        return None
    return lambda tensor: tensor.arranged(spanned, [*axes, None][: len(spanned)])
