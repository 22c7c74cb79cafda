"""The type of each value that has been read so far: a tensor's, or that of a sequence or an optional of tensors."""

import contextlib
import functools
from collections.abc import Mapping
from typing import NamedTuple

import onnx
from onnx import TensorProto, defs, helper, numpy_helper, shape_inference

from isobrew.errors import ModelError, require
from isobrew.ir.types import Array
from isobrew.limits import MAX_NESTING, within

from .file import TYPES, type_name
from .schemas import has_signature, operator_key, result_codes, schema_of

SEQUENCE, OPTIONAL = "sequence", "optional"
MAX_SHAPE_DATA = 64  # elements of a constant that may decide a rank
_FAILURES = onnx.checker.ValidationError, shape_inference.InferenceError, ValueError, RuntimeError


class ValueType(NamedTuple):
    code: int  # of the elements
    containers: tuple[str, ...] = ()  # from the outside in

    @classmethod
    def of(cls, stated: onnx.TypeProto) -> "ValueType":
        containers = []
        while (kind := (stated.WhichOneof("value") or "tensor_type").removesuffix("_type")) in (SEQUENCE, OPTIONAL):
            containers.append(kind)
            within(len(containers), MAX_NESTING, "the depth of a type's sequences and optionals")
            stated = getattr(stated, f"{kind}_type").elem_type
        return cls(stated.tensor_type.elem_type, (*containers, *[kind] * (kind != "tensor")))

    def proto(self) -> onnx.TypeProto:
        found = helper.make_tensor_type_proto(self.code, None)
        for kind in reversed(self.containers):
            found = (helper.make_sequence_type_proto if kind == SEQUENCE else helper.make_optional_type_proto)(found)
        return found

    def lacking(self) -> str | None:
        """What isobrew would need to hold it."""
        if self.containers not in ((), (SEQUENCE,), (OPTIONAL,), (OPTIONAL, SEQUENCE)):
            return f"values of type {' of '.join(self.containers)}"
        if self.code not in TYPES:
            return f"tensors of type {type_name(self.code)}" if self.code else "values that are not tensors"
        return None

    def agrees_with(self, other: "ValueType") -> bool:
        """An optional that holds a value serves as that value."""
        return self.code == other.code and (SEQUENCE in self.containers) == (SEQUENCE in other.containers)

    def __str__(self) -> str:
        return " of ".join([*self.containers, type_name(self.code)])


class ValueTypes(dict[str, ValueType]):
    """It lacks the values that follow from something unsupported."""

    def __init__(self, constants: Mapping[str, Array]) -> None:
        self._constants = constants
        self._stated: dict[str, tuple[int | None, ...]] = {}
        self._shaped: dict[str, onnx.TypeProto] = {}
        self._waiting: list[tuple[onnx.NodeProto, int]] = []  # for their shapes, which few models ever need

    def results(self, node: onnx.NodeProto, opset: int) -> dict[str, ValueType]:
        """The schema checks the attributes, and the number and types of the inputs."""
        self._waiting.append((node, opset))
        given = {name: self[name] for name in node.input if name}
        if any(each.containers for each in given.values()):
            require(not has_signature(operator_key(node), opset), "it takes only tensors")
        elif _takes_only_tensors(operator_key(node), opset):
            codes = result_codes(node, opset, {name: each.code for name, each in given.items()})
            return {name: ValueType(code) for name, code in codes.items()}
        try:
            found = _inferred(node, opset, {name: each.proto() for name, each in given.items()}, {})
        except _FAILURES as error:
            raise ModelError(" ".join(str(error).split())) from None
        return {name: ValueType.of(stated) for name, stated in found.items()}

    def state(self, name: str, extents: tuple[int | None, ...]) -> None:
        self._stated[name] = extents

    def described(self, name: str) -> onnx.TypeProto:
        """With as much of its shape as the onnx package can tell."""
        for node, opset in self._waiting:
            names = [name for name in node.input if name]
            arrays = ((name, self._constants[name]) for name in names if name in self._constants)
            data = {name: numpy_helper.from_array(x, name) for name, x in arrays if x.size <= MAX_SHAPE_DATA}
            with contextlib.suppress(*_FAILURES, defs.SchemaError):  # tracing says what is wrong with shapes
                found = _inferred(node, opset, {name: self._described(name) for name in names}, data)
                self._shaped |= {name: each for name, each in found.items() if each.tensor_type.HasField("shape")}
        self._waiting.clear()
        return self._described(name)

    def _described(self, name: str) -> onnx.TypeProto:
        if name in self._constants:
            return helper.make_tensor_type_proto(self[name].code, self._constants[name].shape)
        if name in self._shaped:
            return self._shaped[name]
        found = self[name]
        return found.proto() if found.containers else helper.make_tensor_type_proto(found.code, self._stated.get(name))


@functools.cache
def _takes_only_tensors(key: str, opset: int) -> bool:
    schema = schema_of(key, opset)
    return all(kind.startswith("tensor") for formal in (*schema.inputs, *schema.outputs) for kind in formal.types)


def _inferred(
    node: onnx.NodeProto, opset: int, types: dict[str, onnx.TypeProto], data: dict[str, TensorProto]
) -> dict[str, onnx.TypeProto]:
    schema, opsets = defs.get_schema(operator_key(node), opset), [helper.make_opsetid("", opset)]
    return shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
