"""The body that stands for a node without a rule: a function of the model's own, or of the operator's schema."""

from collections.abc import Callable, Iterable, Mapping

import onnx
from onnx import defs

from isobrew.errors import ModelError

from .schemas import STANDARD_DOMAINS

Opsets = Mapping[str, int]


def domain_of(entry: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if entry.domain in STANDARD_DOMAINS else entry.domain


def opsets_of(holder: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in reversed(holder.opset_import)}


def defining_schema(node: onnx.NodeProto, opsets: Opsets) -> defs.OpSchema | None:
    """The operator's schema, if it has a body."""
    domain = domain_of(node)
    if not 0 < opsets.get(domain, 0) < 2**31 or not defs.has(node.op_type, opsets[domain], domain):
        return None
    schema = defs.get_schema(node.op_type, opsets[domain], domain)
    return schema if _versions(schema, "function") or _versions(schema, "context_dependent_function") else None


def _versions(schema: defs.OpSchema, sort: str) -> list[int]:
    return list(getattr(schema, f"{sort}_opset_versions"))


def standard_body(
    schema: defs.OpSchema, node: onnx.NodeProto, opset: int, described: Callable[[str], onnx.TypeProto]
) -> onnx.FunctionProto | None:
    """Some bodies are built for the node's attributes and its inputs' types and ranks, and may not exist for these."""
    fixed, built = _versions(schema, "function"), _versions(schema, "context_dependent_function")
    version = max((version for version in (*fixed, *built) if version <= opset), default=min(*fixed, *built, 2**31))
    if version in fixed:
        content = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [described(name).SerializeToString() if name else b"" for name in node.input]
        try:
            build = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
            content = build(version, node.SerializeToString(), types)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
            raise ModelError(" ".join(str(error).split())) from None
    body = onnx.FunctionProto.FromString(content)
    body.attribute_proto.extend(each.default_value for each in schema.attributes.values() if each.default_value.name)
    return body if body.node else None


def bound(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.FunctionProto:
    """A copy in which the call's attributes, or else their defaults, stand for the references to them."""
    copy = onnx.FunctionProto()
    copy.CopyFrom(function)
    _bind(copy.node, {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)})
    return copy


def _bind(nodes: Iterable[onnx.NodeProto], given: Mapping[str, onnx.AttributeProto]) -> None:
    for node in nodes:
        for position, attribute in reversed(list(enumerate(node.attribute))):
            if not (reference := attribute.ref_attr_name):
                _bind(attribute.g.node, given)
            elif reference in given:
                name = attribute.name
                attribute.CopyFrom(given[reference])
                attribute.name = name
            else:
                del node.attribute[position]
