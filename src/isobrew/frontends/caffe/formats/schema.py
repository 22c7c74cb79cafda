"""The messages and enums of caffe.proto, as the attributes of `pb`."""

import ctypes
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

Message: TypeAlias = Any


def _round_defaults(messages: Any) -> None:
    """To float32. Protobuf in pure Python would leave them doubles, and what is computed from them would differ."""
    for message in messages:
        _round_defaults(message.nested_type)
        for field in message.field:
            if field.type == field.TYPE_FLOAT and field.default_value:
                field.default_value = repr(ctypes.c_float(float(field.default_value)).value)


def _load() -> Any:
    """The names that protoc's Python module would have."""
    compiled = descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_name("schema.binpb").read_bytes())
    _round_defaults(compiled.file[0].message_type)
    # Other packages put their own caffe.proto in protobuf's default pool, where a name can be defined only once.
    pool = descriptor_pool.DescriptorPool()
    file = pool.AddSerializedFile(compiled.file[0].SerializeToString())
    factory: Any = message_factory  # protobuf 4.22 replaced the method by the function
    class_of = getattr(factory, "GetMessageClass", None) or factory.MessageFactory(pool).GetPrototype
    names: dict[str, Any] = {"DESCRIPTOR": file}
    for name, descriptor in file.message_types_by_name.items():
        names[name] = class_of(descriptor)
        names[name].__module__ = "caffe.proto.caffe_pb2"  # where pickle looks the class up
    for name, enum in file.enum_types_by_name.items():
        names[name] = EnumTypeWrapper(enum)
        names.update({value.name: value.number for value in enum.values})
    return SimpleNamespace(**names)


pb: Any = _load()
