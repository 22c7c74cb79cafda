"""The layers of plugins, which add their own nodes."""

import numbers
from typing import Any

import numpy as np
import onnx

from isobrew.errors import ModelError, require
from isobrew.frontends.caffe.layers.added import ExportsItself

from .builder import OPSET, Edge, ExportedLayer, GraphBuilder, Operand, exports


def _operand(given: Any) -> Operand:
    """A number or an array of floats is float32, as the layer's own numbers are. A list is int64s."""
    if isinstance(given, Edge):
        return given
    if isinstance(given, np.ndarray):
        return given.astype(np.float32) if given.dtype.kind == "f" else given
    if isinstance(given, numbers.Real):
        return float(given)
    if isinstance(given, list | tuple) and all(isinstance(n, numbers.Integral) for n in given):
        return list(given)
    raise ModelError(f"a node takes values, arrays, numbers and lists of whole numbers, not {given!r}")


@exports(ExportsItself)
def plugin(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    def add_node(op: str, count: int, *inputs: Any, **attributes: Any) -> list[Edge]:
        try:
            schema = onnx.defs.get_schema(op, OPSET)
        except onnx.defs.SchemaError:
            raise ModelError(f'ONNX has no operator "{op}" in opset {OPSET}') from None
        for name in attributes:
            require(name in schema.attributes, f'{op} has no attribute "{name}" in opset {OPSET}')
        require(schema.min_input <= len(inputs) <= schema.max_input, f"{op} cannot take {len(inputs)} input(s)")
        return g.many(op, count, *map(_operand, inputs), **attributes)

    tops: list[Edge] = use.layer.export(add_node, use.bottoms, use.shapes, use.params)
    return tops
