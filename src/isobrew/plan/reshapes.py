"""Spares the kernels that would stand between two products only because heads are split or joined there."""

import dataclasses
from collections.abc import Iterable

from isobrew.ir import primitives
from isobrew.ir.extent import stays_equal
from isobrew.ir.nodes import Contraction, Loop, Reshape, values_read, values_written
from isobrew.ir.tensor import Node, Tensor, Value


def across_reshapes(nodes: list[Node], wanted: Iterable[Value]) -> list[Node]:
    """It must come before fusion. What is no longer read stays in the list, for `prune` to drop."""
    graph = _Graph(nodes, wanted)
    for node in nodes:
        if isinstance(node, Reshape):
            _store_transposed(node, graph)
        elif isinstance(node, Loop) and node.is_map:
            _map_before_reshape(node, graph)
    return [new for node in nodes for new in graph.replacements.get(node, [node])]


class _Graph:
    def __init__(self, nodes: list[Node], wanted: Iterable[Value]) -> None:
        self.writer = {value: node for node in nodes for value in values_written(node)}
        self.replacements: dict[Node, list[Node]] = {}
        self._readers: dict[Value, list[Node | None]] = {value: [None] for value in wanted}
        for node in nodes:
            for value in values_read(node):
                self._readers.setdefault(value, []).append(node)

    def only_reader(self, value: Value) -> Node | None:
        readers = self._readers.get(value, [])
        return readers[0] if len(readers) == 1 else None

    def latest(self, product: Contraction) -> Contraction:
        (found,) = self.replacements.get(product, [product])
        assert isinstance(found, Contraction)
        return found


def _transposition(tensor: Tensor) -> list[int | None] | None:
    """The tensor's axis for each of its value's, if it is all of that value with the axes in another order."""
    axes = {along: axis for axis, (along, step) in enumerate(tensor.axis_steps) if stays_equal(step, 1)}
    order = [axes.get(along) for along in range(len(tensor.value.shape))]
    extents = tuple(1 if axis is None else tensor.shape[axis] for axis in order)
    is_all = stays_equal((extents, tensor.size), (tensor.value.shape, tensor.value.size))
    return order if is_all and not tensor.out_of_bounds_axes() else None


def _store_transposed(reshape: Reshape, graph: _Graph) -> None:
    """A product that is only transposed and reshaped stores its rows where the reshape needs them."""
    source, product = reshape.source, graph.writer.get(reshape.source.value)
    if not isinstance(product, Contraction) or graph.only_reader(source.value) is not reshape or source.is_whole:
        return
    order, (target,) = _transposition(source), product.targets
    if order and order[-1] == source.ndim - 1 and target.is_whole:
        stored = dataclasses.replace(graph.latest(product))
        whole = Value(source.shape, stored, source.dtype).whole()
        stored.targets = (whole.arranged(target.shape, order),)
        graph.replacements |= {product: [stored], reshape: [Reshape(whole, reshape.targets)]}


def _map_before_reshape(node: Loop, graph: _Graph) -> None:
    """A map of one reshaped value, such as the scaling of a factor, moves to where fusion can join it to its writer."""
    varying = {tensor for tensor in node.reads() if any(step for _, step in tensor.axis_steps)}
    target, product = node.targets[0], graph.only_reader(node.targets[0].value)
    if len(varying) != 1 or len(node.targets) != 1 or node.inner is not None or not isinstance(product, Contraction):
        return
    (view,) = varying
    reshape = graph.writer.get(view.value)
    if not isinstance(reshape, Reshape) or graph.only_reader(view.value) is not node or reshape in graph.replacements:
        return
    source = reshape.source
    is_joinable = isinstance(graph.writer.get(source.value), Loop) and graph.only_reader(source.value) is reshape
    if not (is_joinable and source.is_whole and target.is_whole and _transposition(view)):
        return
    operands = [source if t == view else t.arranged(source.shape, [None] * source.ndim) for t in node.operands]
    moved = dataclasses.replace(node, shape=source.shape, operands=tuple(operands))
    reshaped = Reshape(primitives.produce(moved, source.shape, 1, target.dtype)[0])
    (result,) = primitives.produce(reshaped, view.value.shape, 1, target.dtype)

    def read(factor: Tensor) -> Tensor:
        return view._replace(value=result.value).through(factor) if factor.value is target.value else factor

    graph.replacements[node] = [node, moved, reshaped]
    graph.replacements[product] = [graph.latest(product).with_factors(read)]
