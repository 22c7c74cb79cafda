"""Puts a graph's nodes in an order in which each follows those that it reads."""

from collections.abc import Iterator, Sequence

import onnx

from isobrew.errors import require


def defined_names(graph: onnx.GraphProto) -> set[str]:
    stored = (tensor.name for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)))
    return {*(value.name for value in graph.input), *stored, *(name for node in graph.node for name in node.output)}


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its sub-graphs take from outside."""
    yield from filter(None, node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = defined_names(graph)
        read = *(name for inner in graph.node for name in names_read(inner)), *(value.name for value in graph.output)
        yield from (name for name in read if name not in own)


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Nodes that are in order already stay so."""
    writers = {name: k for k, node in reversed(list(enumerate(nodes))) for name in node.output}
    ordered: dict[int, onnx.NodeProto] = {}
    for first in range(len(nodes)):
        path = {} if first in ordered else {first: names_read(nodes[first])}  # each waits for the next
        while path:
            last, names = next(reversed(path.items()))
            name = next((name for name in names if name in writers and writers[name] not in ordered), None)
            if name is None:
                ordered[last] = nodes[last]
                path.popitem()
            else:
                require(writers[name] not in path, f'its nodes form a cycle through the tensor "{name}"')
                path[writers[name]] = names_read(nodes[writers[name]])
    return list(ordered.values())
