"""Checks an ONNX graph against the operators' schemas and against what isobrew covers. Shapes come later."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, defs, helper

from isobrew.errors import ModelError, error_context, require
from isobrew.ir.types import Array

from .file import TYPES, Type, read_model, read_tensor, type_name
from .operator import OPERATORS, OnnxNode
from .operators.shapes import IN_BRANCHES, Branch
from .schemas import STANDARD_DOMAINS, has_signature, operator_key, result_codes, schema_of

FIRST_OPSET = 7  # before it, operators did not broadcast as NumPy does
FIRST_VERSIONS = {"Resize": 11}  # of operators that have changed their meaning since
CONSTANT_TYPES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}
Extents = tuple[int | None, ...]  # None where the file leaves one open


def _text(name: str | bytes) -> str:
    if isinstance(name, bytes):  # as protobuf gives what is not UTF-8
        raise ModelError(f"the file is corrupt: the name {name[:60]!r} is not text")
    return name


def _axis(axis: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if axis.HasField("dim_value") and axis.dim_value >= 0:
        return int(axis.dim_value)
    name: str | bytes = axis.dim_param
    return name if name and isinstance(name, str) else None


def _stated_axes(value: onnx.ValueInfoProto) -> tuple[int | str | None, ...] | None:
    """With the names of the dynamic ones."""
    stated = value.type.tensor_type
    return tuple(map(_axis, stated.shape.dim)) if stated.HasField("shape") else None


class CheckedModel:
    def __init__(self, path: str) -> None:
        model = read_model(path)
        self.path = path
        self.constants: dict[str, Array] = {}
        self.inputs: dict[str, Extents | None] = {}  # None if even the number of axes is open
        self.nodes: list[OnnxNode] = []
        self.types: dict[str, Type] = {}
        described = *model.graph.value_info, *model.graph.output, *model.graph.input
        self.axes = {value.name: _stated_axes(value) for value in described}
        self._codes: dict[str, int | None] = {}  # each tensor's type so far; None after what is not supported
        self._unsupported: dict[str, list[str]] = {}
        with error_context(path):
            self.name = _text(model.graph.name)
            self._opset = self._standard_opset(model)
            self._read_sources(model.graph)
            self.outputs = list(dict.fromkeys(_text(output.name) for output in model.graph.output))
            read = {*self.outputs, *(name for proto in model.graph.node for name in proto.input)}
            for proto in model.graph.node:
                if proto.op_type in ("Dropout", "MaxPool") and read.isdisjoint(proto.output[1:]):
                    del proto.output[1:]  # exporters name the mask and the indices even if nothing reads them
            self._read_nodes(model.graph)
            for name in self.outputs:
                require(name in self._codes, f'no node writes its output "{name}"')

    def lacks(self, what: str, place: str) -> None:
        self._unsupported.setdefault(what, []).append(place)

    def refuse_unsupported(self) -> None:
        lines = [
            f"  {what}: {first}" + (f" and {len(others)} more" if others else "")
            for what, (first, *others) in sorted(self._unsupported.items())
        ]
        require(not lines, "\n".join([f"{self.path} uses what isobrew does not support:", *lines]))

    def _standard_opset(self, model: onnx.ModelProto) -> int:
        opset = next((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), None)
        if opset is None:
            raise ModelError("it names no opset of the standard operators, so it may be truncated")
        require(0 < opset <= defs.onnx_opset_version(), f"this version of the onnx package has no opset {opset}")
        return int(opset)

    def _define(self, name: str, code: int | None, place: str) -> None:
        require(_text(name) and name not in self._codes, f'the tensor "{name}" is defined twice, or has no name')
        self._codes[name] = code if code in TYPES else None
        if code in TYPES:
            self.types[name] = TYPES[code]
        elif code is not None:
            self.lacks(f"tensors of type {type_name(code)}" if code else "values that are not tensors", place)

    def _read_sources(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            self._define(tensor.name, tensor.data_type, place := f'initializer "{tensor.name}"')
            if tensor.name in self.types:
                with error_context(place):
                    self.constants[tensor.name] = read_tensor(tensor, self.path)
        for sparse in graph.sparse_initializer:
            self._define(sparse.values.name, None, place := f'initializer "{sparse.values.name}"')
            self.lacks("sparse tensors", place)
        initialized = set(self._codes)  # early exporters list these among the inputs too
        for given in (given for given in graph.input if given.name not in initialized):
            self._define(given.name, given.type.tensor_type.elem_type, f'input "{given.name}"')
            axes = self.axes[given.name]
            self.inputs[given.name] = None if axes is None else tuple(n if isinstance(n, int) else None for n in axes)

    def _read_nodes(self, graph: onnx.GraphProto) -> None:
        for proto in graph.node:
            name = _text(proto.name or next(filter(None, proto.output), ""))
            for k, output in enumerate(proto.output):  # rules give outputs by position, so one in a gap gets a name
                if not output and any(proto.output[k:]):
                    proto.output[k] = f"{next(filter(None, proto.output[k:]))} (unused output {k})"
            with error_context(label := f'node "{name}" ({_text(proto.op_type)})'):
                self._read_node(proto, name, f"{self.path}: {label}")

    def _read_node(self, proto: onnx.NodeProto, name: str, where: str) -> None:
        place, inputs = f'node "{name}"', [given for given in proto.input if given]
        for given in inputs:
            require(given in self._codes, f'its input "{given}" is no input, initializer or earlier node\'s output')
        lacking = list(self._lacking(proto))
        for what in lacking:
            self.lacks(what, place)
        is_typed = not lacking and all(given in self.types for given in inputs)
        if is_typed and proto.op_type == "If":
            self._read_if(proto, name, where)
            return
        codes = result_codes(proto, self._opset, self._codes) if is_typed else {}
        outputs = [output for output in proto.output if output]
        for output in outputs:
            self._define(output, codes.get(output, TensorProto.UNDEFINED) if is_typed else None, place)
        if not is_typed or not all(output in self.types for output in outputs):
            return
        kind = operator_key(proto)
        schema = schema_of(kind, self._opset)
        attributes = {key: self._value(a.default_value) for key, a in schema.attributes.items()}
        attributes |= {attribute.name: self._value(attribute) for attribute in proto.attribute}
        if proto.op_type == "Constant":
            (key,) = (attribute.name for attribute in proto.attribute)
            self.constants[outputs[0]] = np.asarray(attributes[key], CONSTANT_TYPES[key])
            return
        require(outputs and all(proto.output[: len(outputs)]), "one of its outputs has no name")
        roles = {k: i.name for k, i in enumerate(schema.inputs) if i.name in OPERATORS[kind].static_inputs}
        static_inputs = {roles[k]: given for k, given in enumerate(proto.input) if given and k in roles}
        operands = ["" if k in roles else given for k, given in enumerate(proto.input)]
        version, result_type = schema.since_version, self.types[outputs[0]]
        floats_only = OPERATORS[kind].floats_only
        if floats_only and result_type.kind != "f" and (setting := floats_only(attributes)):
            self.lacks(f"{proto.op_type} of {result_type} with {setting}", place)
            return
        node = OnnxNode(name, kind, version, where, inputs, outputs, attributes, static_inputs, operands, result_type)
        node.later_types = [self.types[output] for output in outputs[1:]]
        self.nodes.append(node)

    def _read_if(self, proto: onnx.NodeProto, name: str, where: str) -> None:
        """One node, whose inputs are the condition and all that its branches read."""
        require(len(proto.input) == len(proto.output) == 1 and len(proto.attribute) == 2, "it is incomplete")
        first, branches = len(self.nodes), {}
        for attribute in proto.attribute:
            start = len(self.nodes)
            self._read_sources(attribute.g)
            self._read_nodes(attribute.g)
            results = [output.name for output in attribute.g.output if output.name in self._codes]
            require(len(results) == 1, f"its {attribute.name} must write one output")
            branches[attribute.name] = Branch(self.nodes[start:], results[0])
        inner, self.nodes = self.nodes[first:], self.nodes[:first]
        written = {node.outputs[0] for node in inner}
        static_inputs = {
            f"{role} {k}": given for k, node in enumerate(inner) for role, given in node.static_inputs.items()
        }
        static_inputs["cond"] = proto.input[0]
        read = [*(node.operands[0] for node in inner), *(branch.output for branch in branches.values())]
        operands = [given for given in dict.fromkeys(read) if given not in written]
        self._define(proto.output[0], self._codes[read[-1]], f'node "{name}"')
        for local in written:
            del self._codes[local]
        if not written.isdisjoint(static_inputs.values()):
            self.lacks("If with shape arithmetic in a branch", f'node "{name}"')
        elif self.types.keys() >= {*operands, proto.output[0]}:
            inputs, outputs, result_type = (
                [*operands, *static_inputs.values()],
                list(proto.output),
                self.types[read[-1]],
            )
            self.nodes.append(
                OnnxNode(name, "If", 1, where, inputs, outputs, branches, static_inputs, operands, result_type)
            )

    def _lacking(self, proto: onnx.NodeProto) -> Iterator[str]:
        kind = operator_key(proto)
        if proto.domain not in STANDARD_DOMAINS and kind not in OPERATORS:
            yield f"operator {proto.op_type} of the domain {proto.domain}"
        elif kind == "Constant":
            yield from (f"Constant with {a.name}" for a in proto.attribute if a.name not in CONSTANT_TYPES)
        elif kind not in OPERATORS:
            yield f"operator {kind}"
        else:
            schema, operator = schema_of(kind, self._opset), OPERATORS[kind]
            first = 0 if has_signature(kind, self._opset) else FIRST_VERSIONS.get(kind, FIRST_OPSET)
            if self._opset < first and schema.since_version != defs.get_schema(kind, first).since_version:
                yield f"operator {kind} before opset {first}"
            for attribute in proto.attribute:
                require(_text(attribute.name) in schema.attributes, f'there is no attribute "{attribute.name}"')
                formal, value = schema.attributes[attribute.name], self._value(attribute)
                expected: Any = formal.type  # an enum of the same numbers
                require(attribute.type == int(expected), f'its attribute "{attribute.name}" has the wrong type')
                choices = operator.attributes.get(attribute.name, [self._value(formal.default_value)])
                if choices is not None and value not in choices:
                    yield f"{kind} with {attribute.name} = {value}"
                inner = (node.op_type for node in attribute.g.node)
                yield from (f"{kind} with {other} in a branch" for other in inner if other not in IN_BRANCHES)
            extra = zip(schema.outputs[operator.outputs :], proto.output[operator.outputs :], strict=False)
            yield from (f"{kind}'s output {formal.name}" for formal, output in extra if output)

    def _value(self, attribute: AttributeProto) -> Any:
        require(not attribute.ref_attr_name, f'its attribute "{attribute.name}" refers to a function\'s')
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto):
            return read_tensor(value, self.path)
        return value.decode(errors="replace") if isinstance(value, bytes) else value
