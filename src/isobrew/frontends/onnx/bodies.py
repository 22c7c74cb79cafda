"""A graph's nodes once they are read, and how If, Loop and Scan pass values to the graphs that they hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import onnx
from onnx import TensorProto

from isobrew.errors import ModelError, require

from .operator import OnnxNode
from .value_types import OPTIONAL, ValueType

Axes = tuple[int | str | None, ...]  # an extent, or else the name of a dynamic axis if it has one
Types = Sequence[ValueType | None]  # None for what is left out, or follows from something unsupported
COUNT, CONDITION = ValueType(TensorProto.INT64), ValueType(TensorProto.BOOL)


@dataclass(eq=False)
class Body:
    """Names are unique in the whole model, so a node reads a value of an outer graph like any other."""

    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    nodes: list[OnnxNode] = field(default_factory=list)
    output_axes: list[Axes | None] = field(default_factory=list)
    unsupported: list[tuple[str, str]] = field(default_factory=list)  # what, and where

    def all_unsupported(self) -> list[tuple[str, str]]:
        inner = (body for node in self.nodes for body in bodies_of(node).values())
        return [*self.unsupported, *(each for body in inner for each in body.all_unsupported())]


def bodies_of(node: OnnxNode) -> dict[str, Body]:
    return {name: value for name, value in node.attributes.items() if isinstance(value, Body)}


def all_nodes(body: Body) -> Iterator[OnnxNode]:
    """Each after those of its bodies."""
    for node in body.nodes:
        for inner in bodies_of(node).values():
            yield from all_nodes(inner)
        yield node


def read_in_bodies(body: Body) -> Iterator[str]:
    for inner in (inner for node in body.nodes for inner in bodies_of(node).values()):
        yield from (*inner.outputs, *(name for node in inner.nodes for name in node.inputs), *read_in_bodies(inner))


def identity(source: str, target: str, node: OnnxNode, position: int) -> OnnxNode:
    """Gives an output of the node the value of another name."""
    dtype = (node.result_type, *node.later_types)[position]
    return OnnxNode(target, "Identity", 1, node.where, [source], [target], {}, {}, [source], dtype)


def stated_axes(stated: onnx.TypeProto) -> Axes | None:
    def axis(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if dimension.HasField("dim_value") and dimension.dim_value >= 0:
            return int(dimension.dim_value)
        name: str | bytes = dimension.dim_param
        return name if name and isinstance(name, str) else None

    for kind in "optional_type", "sequence_type":
        stated = getattr(stated, kind).elem_type if stated.HasField(kind) else stated
    return tuple(map(axis, stated.tensor_type.shape.dim)) if stated.tensor_type.HasField("shape") else None


def extents_of(axes: Axes | None) -> tuple[int | None, ...] | None:
    """None where the file leaves one open."""
    return None if axes is None else tuple(n if isinstance(n, int) else None for n in axes)


def _expect(found: ValueType | None, wanted: ValueType | None, what: str) -> None:
    if found and wanted and not found.agrees_with(wanted):
        raise ModelError(f"{what} is of type {found}, but must be of type {wanted}")


def _either(a: ValueType | None, b: ValueType | None) -> ValueType | None:
    return b if not a or (b and OPTIONAL in b.containers) else a


def argument_types(kind: str, version: int, given: Types) -> Types:
    """Of a body's inputs, from those of the node."""
    if kind == "If":
        require(len(given) == 1, "it takes one input")
        _expect(given[0], CONDITION, "its condition")
        return []
    if kind == "Loop":
        padded = [*given, *[None] * (2 - len(given))]
        count, condition, *states = padded
        _expect(count, COUNT, "its trip count")
        _expect(condition, CONDITION, "its condition")
        return [COUNT, CONDITION, *states]
    require(not any(each and each.containers for each in given), "it takes only tensors")
    if version == 8 and given:
        _expect(given[0], COUNT, "sequence_lens")
    return given[version == 8 :]


def result_types(kind: str, arguments: Types, bodies: Sequence[Types], scanned: int) -> Types:
    """Of the node's outputs, from those of its bodies. `scanned` counts a Scan's scan inputs."""
    if kind == "If":
        first, second = bodies
        require(len(first) == len(second), f"its branches have {len(first)} and {len(second)} outputs")
        for k, (a, b) in enumerate(zip(first, second, strict=True)):
            _expect(b, a, f"output {k} of its second branch")
        return list(map(_either, first, second))
    (results,) = bodies
    if kind == "Loop":
        require(results, "its body has no outputs")
        _expect(results[0], CONDITION, "its body's condition")
        states, results = arguments[2:], results[1:]
    else:
        require(0 < scanned <= len(arguments), f"num_scan_inputs is {scanned}, but it has {len(arguments)} inputs")
        states = arguments[:-scanned]
    require(len(results) >= len(states), f"it carries {len(states)} values, but its body gives only {len(results)}")
    for k, (state, result) in enumerate(zip(states, results, strict=False)):
        _expect(result, state, f"carried value {k}, after its body,")
    require(not any(each and each.containers for each in results[len(states) :]), "its scan outputs must be tensors")
    return results
