"""What a quantized graph needs before it runs. It follows from the file alone, and not from the outputs asked for."""

import dataclasses
import math
from collections.abc import Container, Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from isobrew.errors import error_context, require

from .file import Type, read_tensor
from .operator import OPERATORS, OnnxNode
from .schemas import operator_key


def widen_4_bits(graph: onnx.GraphProto, path: str | None) -> None:
    """Turns an int4 or uint4 initializer into int8, if it is only ever dequantized."""
    narrow = [tensor for tensor in graph.initializer if tensor.data_type in (TensorProto.INT4, TensorProto.UINT4)]
    needed_as_is = {output.name for output in graph.output}
    for proto in graph.node if narrow else ():
        known = OPERATORS.get(operator_key(proto))
        if not (known and known.properties.get("takes_4_bits")):
            needed_as_is.update(proto.input)
    for tensor in (tensor for tensor in narrow if tensor.name not in needed_as_is):
        with error_context(f'initializer "{tensor.name}"'):
            shape, sign = tuple(tensor.dims), 8 * (tensor.data_type == TensorProto.INT4)
            require(min(shape, default=0) >= 0 and math.prod(shape) < 2**32, f"an array cannot have shape {shape}")
            tensor.data_type, tensor.dims[:] = TensorProto.UINT8, [-(-math.prod(shape) // 2)]
            pairs = read_tensor(tensor, path)
            numbers = np.stack([pairs & 15, pairs >> 4], 1).ravel()[: math.prod(shape)].astype(np.int8)
            tensor.CopyFrom(numpy_helper.from_array(((numbers ^ sign) - sign).reshape(shape), tensor.name))


def with_integer_sums(nodes: Sequence[OnnxNode], types: Mapping[str, Type], outputs: Container[str]) -> list[OnnxNode]:
    """Lets a node whose first two inputs are dequantized bytes read those bytes, if there is such an operator.

    The right factor's own node is dropped once nothing reads it, so that weights are never held as floats.
    """
    makers = {
        node.outputs[0]: node
        for node in nodes
        if OPERATORS[node.type].properties.get("dequantizes")
        and not node.attributes.get("block_size")
        and types[node.inputs[0]].itemsize == 1
        and node.result_type == types[node.inputs[1]] == np.float32
    }
    found, weights = list(nodes), set()
    for k, node in enumerate(nodes):
        if (fused := f"DequantizeLinear+{node.type}") in OPERATORS and all(
            name in makers for name in node.operands[:2]
        ):
            factors = [makers[name] for name in node.operands[:2]]
            operands = [*(name for maker in factors for name in [*maker.operands, ""][:3]), *node.operands[2:]]
            attributes = node.attributes | {"dequantized_axes": [maker.attributes.get("axis", 1) for maker in factors]}
            inputs = [name for name in operands if name]
            found[k] = dataclasses.replace(node, type=fused, inputs=inputs, operands=operands, attributes=attributes)
            weights.add(node.operands[1])
    weights -= {name for node in found for name in node.inputs}
    return [node for node in found if not any(name in weights and name not in outputs for name in node.outputs)]
