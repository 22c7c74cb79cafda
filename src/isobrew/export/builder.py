"""An ONNX graph under construction, and the table of functions that add each type of layer to it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from isobrew.errors import ModelError
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import Layer
from isobrew.ir.types import Array

Extents: TypeAlias = tuple[int | None, ...]  # None where a dynamic axis or the data decide
OPSET = 17
BOOL, FLOAT, INT64 = onnx.TensorProto.BOOL, onnx.TensorProto.FLOAT, onnx.TensorProto.INT64


class NeedsFixedAxis(ModelError):
    """The net can be exported only if some axis keeps the extent that it declares."""


class PendingNode(NamedTuple):
    op: str
    inputs: list["Edge"]
    outputs: list["Edge"]
    attributes: dict[str, Any]


@dataclass(eq=False)
class Edge:
    """A value of the graph: an input, a constant or a node's output."""

    hint: str  # its name, unless it is a blob or the name is taken
    node: PendingNode | None = None
    array: Array | None = None


Operand: TypeAlias = Edge | Array | float | list[int]  # a number means a float32, and a list means int64s


class GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[PendingNode] = []
        self.scope = ""  # the layer being added

    def edge(self, operand: Operand) -> Edge:
        if isinstance(operand, Edge):
            return operand
        dtype = operand.dtype if isinstance(operand, np.ndarray) else np.int64 if isinstance(operand, list) else "f"
        return Edge(f"{self.scope}/constant", array=np.asarray(operand, dtype))

    def many(self, op: str, count: int, *inputs: Operand, **attributes: Any) -> list[Edge]:
        node = PendingNode(op, [self.edge(operand) for operand in inputs], [], attributes)
        node.outputs.extend(Edge(f"{self.scope}/{op}", node) for _ in range(count))
        self.nodes.append(node)
        return node.outputs

    def __call__(self, op: str, *inputs: Operand, **attributes: Any) -> Edge:
        return self.many(op, 1, *inputs, **attributes)[0]

    def reshape(self, x: Operand, shape: Extents) -> Edge:
        if shape.count(None) > 1:
            raise NeedsFixedAxis("more than one of its axes varies")
        return self("Reshape", x, [-1 if extent is None else extent for extent in shape])

    def affine(self, x: Edge, scale: float, shift: float = 0) -> Edge:
        x = x if scale == 1 else self("Mul", x, scale)
        return self("Add", x, shift) if shift else x

    def write(self, graph: onnx.GraphProto, names: dict[Edge, str], outputs: Iterable[Edge]) -> None:
        """Adds the nodes and constants that the outputs need. Edges without a name get their hint, made unique."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                nodes.append(node)
        names, taken = dict(names), set(names.values())
        edges = dict.fromkeys(edge for node in reversed(nodes) for edge in (*node.inputs, *node.outputs))
        for edge in edges:
            if edge not in names:
                names[edge] = unique(edge.hint, taken)
            if edge.array is not None:
                graph.initializer.append(numpy_helper.from_array(edge.array, names[edge]))
        for op, inputs, results, attributes in reversed(nodes):
            wires = [names[edge] for edge in inputs], [names[edge] for edge in results]
            graph.node.append(helper.make_node(op, *wires, name=wires[1][0], **attributes))


def unique(name: str, taken: set[str]) -> str:
    found = next(text for k in range(len(taken) + 1) if (text := f"{name}_{k}" if k else name) not in taken)
    taken.add(found)
    return found


class ExportedLayer(NamedTuple):
    """A layer in its place."""

    layer: Any
    bottoms: list[Edge]
    shapes: list[Extents]
    top_shapes: list[Extents]
    params: list[Array]

    @property
    def spec(self) -> Message:
        return self.layer.spec

    @property
    def x(self) -> Edge:
        return self.bottoms[0]

    @property
    def rank(self) -> int:
        return len(self.shapes[0])


def fixed(extents: Iterable[int | None]) -> list[int]:
    known = list(extents)
    if None in known:
        raise NeedsFixedAxis("its ONNX form needs the extent of an axis that varies")
    return [extent for extent in known if extent is not None]


Exporter = Callable[[GraphBuilder, ExportedLayer], Edge | Sequence[Edge]]
EXPORTERS: dict[type[Layer], Exporter | None] = {}  # None for a subclass that its base's exporter would get wrong


def exports(*classes: type[Layer]) -> Callable[[Exporter], Exporter]:
    """Makes a function the exporter of those classes and of their subclasses."""

    def add(exporter: Exporter) -> Exporter:
        EXPORTERS.update(dict.fromkeys(classes, exporter))
        return exporter

    return add


def exporter_of(layer_type: type) -> Exporter | None:
    return next((EXPORTERS[base] for base in layer_type.__mro__ if base in EXPORTERS), None)
