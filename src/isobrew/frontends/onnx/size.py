"""How many nodes a model has once its functions are written out, and how deep they lie, found without doing so."""

from collections.abc import Iterable, Mapping

import onnx

from isobrew.limits import MAX_LAYERS, MAX_NESTING, within

from .functions import domain_of

FunctionKey = tuple[str, str, str]  # its domain, name and overload


def within_limits(nodes: int = 0, depth: int = 0) -> None:
    within(nodes, MAX_LAYERS, "the number of nodes, with those of sub-graphs and functions,")
    within(depth, MAX_NESTING, "the depth of sub-graphs and functions")


def check_size(graph: onnx.GraphProto, functions: Mapping[FunctionKey, onnx.FunctionProto]) -> None:
    counts: dict[tuple[FunctionKey, int], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        within_limits(depth=depth)
        total = 0
        for node in nodes:
            total += 1 + sum(count(each.g.node, depth + 1) for each in node.attribute if each.HasField("g"))
            if (key := (domain_of(node), node.op_type, node.overload)) in functions:
                if (key, depth) not in counts:
                    counts[key, depth] = count(functions[key].node, depth + 1)
                total += counts[key, depth]
        return total

    within_limits(nodes=count(graph.node, 0))
