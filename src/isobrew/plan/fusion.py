"""Drops what nothing reads, moves maps into the kernel that produces their input, and pairs up folds."""

import dataclasses
from collections.abc import Iterable

from isobrew.ir.nodes import Contraction, Loop, Scatter, values_read, values_written
from isobrew.ir.rows import Rows
from isobrew.ir.scalar import Scalar
from isobrew.ir.tensor import Node, Shape, Tensor, Value

from .operands import Operands, substitute
from .rows import join_rows

# Bounds on a fused kernel, for compile time and for the size of a GPU kernel's arguments.
MAX_OPERANDS = 128
MAX_FUSED = 12
MAX_FUSED_IN_ROWS = 24
MAX_STATES = 8


def prune(nodes: list[Node], wanted: Iterable[Value]) -> list[Node]:
    live, kept = set(wanted), []
    for node in reversed(nodes):
        used = [i for i, target in enumerate(node.targets) if target.value in live]
        if not used:
            continue
        if isinstance(node, Loop) and len(used) < len(node.targets):
            node = dataclasses.replace(
                node, targets=tuple(node.targets[i] for i in used), results=tuple(node.results[i] for i in used)
            )
        live.update(values_read(node))
        kept.append(node)
    return kept[::-1]


def fuse(nodes: list[Node], parameters: set[Value]) -> list[Node]:
    """Each map joins the last kernel that it reads from, and each fold an earlier one over the same data.

    Work on parameters alone counts as done before everything else, wherever it was traced: a BatchNorm's
    factors are traced after the convolution that it is to join. Such work never joins work on data.
    """
    from_parameters = set(parameters)
    fused: list[Node] = []
    sizes: list[int] = []  # how many nodes each of `fused` is made of
    writer: dict[Value, int] = {}  # positions are in `fused`
    last_fold: dict[tuple[Shape, Shape, int | Value], int] = {}  # by its shape, depth, and the writer or input it reads
    for node in nodes:
        reads = values_read(node)
        if from_parameters.issuperset(reads):
            from_parameters.update(values_written(node))
            data = []
        else:
            data = [value for value in reads if value not in from_parameters]
        producer = max([writer.get(value, -1) for value in data or reads], default=-1)

        if data and type(node) is Loop and node.depth and not node.lookups:
            keys = [(node.shape, node.depth, writer.get(value, value)) for value in reads]
            position = max([last_fold.get(key, -1) for key in keys])
            joined = _side_by_side(fused[position], node) if position > producer else None
        else:
            keys, position = [], producer
            joined = _join_any(fused[position], node, sizes[position]) if position >= 0 else None

        if joined:
            fused[position] = joined
            sizes[position] += 1
        else:
            position = len(fused)
            fused.append(node)
            sizes.append(1)
        last_fold.update(dict.fromkeys(keys, position))
        writer.update(dict.fromkeys(values_written(node), position))
    return _dependencies_first(fused)


def _join_any(producer: Node, consumer: Node, size: int) -> Loop | None:
    if not (isinstance(producer, Rows) or isinstance(consumer, Rows)):
        return _join(producer, consumer) if size < MAX_FUSED else None
    joined = join_rows(producer, consumer) if size < MAX_FUSED_IN_ROWS else None
    return joined if joined and len(joined.operands) <= MAX_OPERANDS and len(joined.steps) <= MAX_STATES else None


def _join(producer: Node, consumer: Node) -> Loop | None:
    """The producer with the consumer, a map, computed at each place (site) where it stores what that reads."""
    if not (isinstance(producer, Loop) and isinstance(consumer, Loop) and consumer.is_map):
        return None
    if isinstance(producer, Scatter) or consumer.inner is not None:
        return None
    stored: dict[Value, dict[tuple[object, ...], tuple[Tensor, Scalar]]] = {}
    for target, result in zip(producer.targets, producer.results, strict=True):
        stored.setdefault(target.value, {})[target.origin, target.axis_steps] = target, result
    reads = {i: consumer.operands[i] for i in consumer.live_operands()}
    inside = {i: stored[tensor.value] for i, tensor in reads.items() if tensor.value in stored}
    sites = next(iter(inside.values()))
    if not all(reads[i].is_whole and places.keys() == sites.keys() for i, places in inside.items()):
        return None
    if isinstance(producer, Contraction) and any(t.out_of_bounds_axes() for t in (*reads.values(), *consumer.targets)):
        return None
    checked_extents = [site.value.shape[axis] for site, _ in sites.values() for axis in site.out_of_bounds_axes()]
    # A view does not move along an axis of extent 1, so through it a store outside the value would land inside.
    if checked_extents and (1 in checked_extents or not all(t.is_whole for t in consumer.targets)):
        return None

    operands, targets, results = Operands(producer), list(producer.targets), list(producer.results)
    for key, (site, _) in sites.items():
        replacements = {i: places[key][1] for i, places in inside.items()}
        replacements |= {i: operands.load(tensor.through(site)) for i, tensor in reads.items() if i not in inside}
        targets += [target.through(site) for target in consumer.targets]
        results += substitute(consumer.results, replacements)
    if len(operands.tensors) > MAX_OPERANDS:
        return None
    return dataclasses.replace(
        producer, operands=tuple(operands.tensors), targets=tuple(targets), results=tuple(results)
    )


def _side_by_side(first: Node, second: Loop) -> Loop | None:
    """Two folds of one shape as one, which reads what they share once."""
    assert isinstance(first, Loop)
    operands, count = Operands(first), len(first.steps)
    loads = {i: operands.load(tensor) for i, tensor in enumerate(second.operands)}
    if len(operands.tensors) > MAX_OPERANDS or count + len(second.steps) > MAX_STATES:
        return None
    return dataclasses.replace(
        first,
        operands=tuple(operands.tensors),
        initial=first.initial + second.initial,
        steps=first.steps + substitute(second.steps, loads, count),
        targets=first.targets + second.targets,
        results=first.results + substitute(second.results, loads, count),
    )


def _dependencies_first(nodes: list[Node]) -> list[Node]:
    producer = {value: node for node in nodes for value in values_written(node)}
    done: dict[Node, None] = {}
    stack = nodes[::-1]
    while stack:
        needs = () if stack[-1] in done else (producer.get(value) for value in values_read(stack[-1]))
        if waiting := [node for node in needs if node is not None and node not in done]:
            stack += waiting
        else:
            done[stack.pop()] = None
    return list(done)
