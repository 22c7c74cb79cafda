"""Finds a node's schema and the types of its outputs. What the onnx package does not define states a signature here.

Nothing is registered with the onnx package, so other users of it in the process see no change.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx
from onnx import TensorProto, defs, helper, shape_inference

from isobrew.errors import ModelError, require

from .file import type_name

STANDARD_DOMAINS = ("", "ai.onnx")
_KINDS = {int: "INT", float: "FLOAT", str: "STRING", list[int]: "INTS", list[float]: "FLOATS"}
# The types that a signature's variable may stand for. A digit after the letter makes another variable of that sort.
_VARIABLES = {"T": ("float", "float16", "double"), "Q": ("int8", "uint8"), "I": ("int32", "int64")}
_VARIABLES["W"] = (*_VARIABLES["Q"], "int16", "uint16", "int32")


class Formal(NamedTuple):
    name: str
    types: tuple[str, ...]  # each a variable or a type. An output takes the first that is a type or is bound.
    mark: str  # ? if it may be left out, and * if it and all that follow it repeat


class Signature(NamedTuple):
    schema: defs.OpSchema
    inputs: list[Formal]
    outputs: list[Formal]


SIGNATURES: dict[str, Signature] = {}


def signature(key: str, formals: str, **attributes: Any) -> None:
    """Defines an operator such as "com.microsoft.BiasGelu" by formals such as "x:T bias:T? -> y:T".

    An attribute is given by its default, by its type if it is required, or by a list of its type if it is optional.
    """
    domain, _, name = key.rpartition(".")
    inputs, outputs = (
        [
            Formal(name, tuple(types.split("|")), mark)
            for name, types, mark in re.findall(r"(\w+):([\w|]+)([?*]?)", side)
        ]
        for side in formals.split("->")
    )
    schema = defs.OpSchema(
        name,
        domain,
        1,
        inputs=[defs.OpSchema.FormalParameter(formal.name, "tensor(float)") for formal in inputs],
        outputs=[defs.OpSchema.FormalParameter(formal.name, "tensor(float)") for formal in outputs],
        attributes=[_attribute(name, stated) for name, stated in attributes.items()],
    )
    SIGNATURES[key] = Signature(schema, inputs, outputs)


def _attribute(name: str, stated: Any) -> defs.OpSchema.Attribute:
    if isinstance(stated, int | float | str):
        return defs.OpSchema.Attribute(name, helper.make_attribute(name, stated))
    is_optional = isinstance(stated, list)
    kind = getattr(defs.OpSchema.AttrType, _KINDS[stated[0] if is_optional else stated])
    return defs.OpSchema.Attribute(name, kind, required=not is_optional)


def operator_key(proto: onnx.NodeProto) -> str:
    """The name under which the node's operator is registered: with its domain, unless that is the standard one."""
    return proto.op_type if proto.domain in STANDARD_DOMAINS else f"{proto.domain}.{proto.op_type}"


def has_signature(key: str, opset: int) -> bool:
    """Whether a signature defines the operator. The standard opset's own schema comes first."""
    return key in SIGNATURES and not defs.has(key, opset)


def schema_of(key: str, opset: int) -> defs.OpSchema:
    if has_signature(key, opset):
        return SIGNATURES[key].schema
    require(defs.has(key, opset), f"opset {opset} does not have this operator")
    return defs.get_schema(key, opset)


def result_codes(proto: onnx.NodeProto, opset: int, codes: Mapping[str, int | None]) -> dict[str, int]:
    """The outputs' types, from the inputs'. This checks the attributes, and the number and types of the inputs."""
    key = operator_key(proto)
    if has_signature(key, opset):
        return _by_signature(SIGNATURES[key], proto, codes)
    given = {name: helper.make_tensor_type_proto(codes[name] or 0, None) for name in proto.input if name}
    try:
        opsets = [helper.make_opsetid("", opset)]
        found = shape_inference.infer_node_outputs(schema_of(key, opset), proto, given, opset_imports=opsets)
    except (onnx.checker.ValidationError, shape_inference.InferenceError, ValueError, RuntimeError) as error:
        raise ModelError(" ".join(str(error).split())) from None
    return {name: stated.tensor_type.elem_type for name, stated in found.items()}


def _by_signature(stated: Signature, proto: onnx.NodeProto, codes: Mapping[str, int | None]) -> dict[str, int]:
    for name, attribute in stated.schema.attributes.items():
        is_given = any(given.name == name for given in proto.attribute)
        require(is_given or not attribute.required, f'it lacks the attribute "{name}"')
    formals = list(stated.inputs)
    repeated = next((formals[k:] for k, formal in enumerate(formals) if formal.mark == "*"), [])
    while repeated and len(formals) < len(proto.input):
        formals += repeated
    require(len(proto.input) <= len(formals), f"it takes at most {len(formals)} inputs")
    require(len(proto.output) <= len(stated.outputs), f"it gives at most {len(stated.outputs)} outputs")
    bound: dict[str, str] = {}
    for formal, name in zip(formals, [*proto.input, *[""] * len(formals)], strict=False):
        require(name or formal.mark == "?", f"it lacks its input {formal.name}")
        if name:
            found, first = type_name(codes[name] or 0), formal.types[0]
            allowed = [bound[first]] if first in bound else _VARIABLES.get(first[0], formal.types)
            require(found in allowed, f"its input {formal.name} is {found}, but must be {' or '.join(allowed)}")
            if first[0] in _VARIABLES:
                bound[first] = found
    results = {}
    for formal, name in zip(stated.outputs, proto.output, strict=False):
        found = next(bound.get(each, each) for each in formal.types if each in bound or each[0] not in _VARIABLES)
        results[name] = getattr(TensorProto, found.upper())
    return results
