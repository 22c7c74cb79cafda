"""Checks one node against its operator's schema and against what isobrew covers. Shapes come later."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, SparseTensorProto, TensorProto, defs, helper

from isobrew.errors import ModelError, require
from isobrew.ir.types import Array

from .file import TYPES, Type, read_sparse_tensor, read_tensor, type_name
from .operator import OPERATORS, OnnxNode
from .schemas import STANDARD_DOMAINS, has_signature, operator_key, schema_of

FIRST_OPSET = 7  # before it, operators did not broadcast as NumPy does
CONSTANT_TYPES = {
    "value": (AttributeProto.TENSOR, None),
    "sparse_value": (AttributeProto.SPARSE_TENSOR, None),
    "value_float": (AttributeProto.FLOAT, np.float32),
    "value_floats": (AttributeProto.FLOATS, np.float32),
    "value_int": (AttributeProto.INT, np.int64),
    "value_ints": (AttributeProto.INTS, np.int64),
}


def text(name: str | bytes) -> str:
    if isinstance(name, bytes):  # as protobuf gives what is not UTF-8
        raise ModelError(f"the file is corrupt: the name {name[:60]!r} is not text")
    return name


def lacking(proto: onnx.NodeProto, opset: int) -> Iterator[str]:
    kind = operator_key(proto)
    held = (each.t if each.HasField("t") else each.sparse_tensor.values for each in proto.attribute)
    yield from (f"tensors of type {type_name(t.data_type)}" for t in held if t.data_type and t.data_type not in TYPES)
    if proto.domain not in STANDARD_DOMAINS and kind not in OPERATORS:
        yield f"operator {proto.op_type} of the domain {proto.domain}"
    elif kind == "Constant":
        yield from (f"Constant with {a.name}" for a in proto.attribute if a.name not in CONSTANT_TYPES)
    elif kind not in OPERATORS:
        yield f"operator {kind}"
    else:
        schema, operator = schema_of(kind, opset), OPERATORS[kind]
        first = 0 if has_signature(kind, opset) else FIRST_OPSET
        if opset < first and schema.since_version != defs.get_schema(kind, first).since_version:
            yield f"operator {kind} before opset {first}"
        for attribute in proto.attribute:
            require(text(attribute.name) in schema.attributes, f'there is no attribute "{attribute.name}"')
            formal = schema.attributes[attribute.name]
            expected: Any = formal.type  # an enum of the same numbers
            require(attribute.type == int(expected), f'its attribute "{attribute.name}" has the wrong type')
            choices = operator.attributes.get(attribute.name, [_plain(formal.default_value)])
            if choices is not None and (value := _plain(attribute)) not in choices:
                yield f"{kind} with {attribute.name} = {value}"
        extra = zip(schema.outputs[operator.outputs :], proto.output[operator.outputs :], strict=False)
        yield from (f"{kind}'s output {formal.name}" for formal, output in extra if output)


def constant_of(proto: onnx.NodeProto, path: str | None) -> Array:
    require(not proto.input and len(proto.attribute) == len(proto.output) == 1, "it takes one value, for one output")
    (attribute,), (kind, dtype) = proto.attribute, CONSTANT_TYPES[proto.attribute[0].name]
    require(attribute.type == kind, f'its attribute "{attribute.name}" has the wrong type')
    return np.asarray(_value(attribute, path), dtype)


def attributes_of(proto: onnx.NodeProto, opset: int, path: str | None) -> dict[str, Any]:
    """With the schema's defaults. `path` is the model's file, beside which a tensor's data may lie."""
    defaults = schema_of(operator_key(proto), opset).attributes
    found = {key: _value(attribute.default_value, path) for key, attribute in defaults.items()}
    return found | {attribute.name: _value(attribute, path) for attribute in proto.attribute}


def checked_node(
    proto: onnx.NodeProto, opset: int, name: str, where: str, attributes: dict[str, Any], types: Mapping[str, Type]
) -> OnnxNode:
    kind, outputs = operator_key(proto), list(proto.output)
    schema = schema_of(kind, opset)
    roles = {k: i.name for k, i in enumerate(schema.inputs) if i.name in OPERATORS[kind].static_inputs}
    static_inputs = {roles[k]: given for k, given in enumerate(proto.input) if given and k in roles}
    operands = ["" if k in roles else given for k, given in enumerate(proto.input)]
    inputs, (first, *later) = [given for given in proto.input if given], (types[output] for output in outputs)
    return OnnxNode(
        name, kind, schema.since_version, where, inputs, outputs, attributes, static_inputs, operands, first, later
    )


def _plain(attribute: AttributeProto) -> Any:
    require(not attribute.ref_attr_name, f'its attribute "{attribute.name}" refers to a function\'s')
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _value(attribute: AttributeProto, path: str | None) -> Any:
    value = _plain(attribute)
    if isinstance(value, SparseTensorProto):
        return read_sparse_tensor(value, path)
    return read_tensor(value, path) if isinstance(value, TensorProto) else value
