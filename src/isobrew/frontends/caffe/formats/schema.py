"""The messages and enums of caffe.proto, as the attributes of `pb`."""

import ctypes
import functools
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

Message: TypeAlias = Any


def round_defaults(messages: Any) -> None:
    """To float32. Protobuf in pure Python would leave them doubles, and what is computed from them would differ."""
    for message in messages:
        round_defaults(message.nested_type)
        for field in message.field:
            if field.type == field.TYPE_FLOAT and field.default_value:
                field.default_value = repr(ctypes.c_float(float(field.default_value)).value)


def message_class(descriptor: Any) -> Message:
    factory: Any = message_factory  # protobuf 4.22 replaced the method by the function
    return (getattr(factory, "GetMessageClass", None) or _old_factory(descriptor.file.pool).GetPrototype)(descriptor)


@functools.cache
def _old_factory(pool: Any) -> Any:
    """One for a pool, so that a plugin's message holds the very classes that `pb` has."""
    return message_factory.MessageFactory(pool)


def _load() -> Any:
    """The names that protoc's Python module would have."""
    compiled = descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_name("schema.binpb").read_bytes())
    round_defaults(compiled.file[0].message_type)
    # Other packages put their own caffe.proto in protobuf's default pool, where a name can be defined only once.
    pool = descriptor_pool.DescriptorPool()
    file = pool.AddSerializedFile(compiled.file[0].SerializeToString())
    names: dict[str, Any] = {"DESCRIPTOR": file}
    for name, descriptor in file.message_types_by_name.items():
        names[name] = message_class(descriptor)
        names[name].__module__ = "caffe.proto.caffe_pb2"  # where pickle looks the class up
    for name, enum in file.enum_types_by_name.items():
        names[name] = EnumTypeWrapper(enum)
        names.update({value.name: value.number for value in enum.values})
    return SimpleNamespace(**names)


pb: Any = _load()
