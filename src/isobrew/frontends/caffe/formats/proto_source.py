"""Messages from the text of a .proto file, for plugins, whose users have no protoc.

It reads what caffe.proto is made of: proto2's messages, enums, fields and defaults.
"""

import itertools
import re
from typing import Any

from google.protobuf import descriptor_pb2, text_encoding, text_format

from .scanning import STRING_OR_COMMENT
from .schema import Message, message_class, pb, round_defaults

_Field: Any = descriptor_pb2.FieldDescriptorProto
_TOKEN = re.compile(rf"//.*|/\*(?s:.*?)\*/|{STRING_OR_COMMENT.removesuffix('|#.*')}|[\w.+-]+|\S")
_LABELS = {"optional": _Field.LABEL_OPTIONAL, "required": _Field.LABEL_REQUIRED, "repeated": _Field.LABEL_REPEATED}
_SCALARS = "double float int32 int64 uint32 uint64 sint32 sint64 fixed32 fixed64 sfixed32 sfixed64 bool string bytes"
_PACKAGES = (f"caffe.plugin{number}" for number in itertools.count())  # a pool lets nothing be defined again


def compile_blocks(source: str) -> Message:
    """The class of a message whose body is the source. Types that it does not define are caffe.proto's."""
    package = next(_PACKAGES)
    file = descriptor_pb2.FileDescriptorProto(name=package, package=package, dependency=[pb.DESCRIPTOR.name])
    reader, root = _Reader(source), file.message_type.add(name="LayerParameter")
    reader.body(root, f"{package}.{root.name}", end="")
    reader.resolve()
    if not root.field:
        raise ValueError("it needs a line for each block, such as: optional FooParameter foo_param = 1;")
    for field in root.field:
        if not (
            field.name.endswith("_param") and (field.label, field.type) == (_Field.LABEL_OPTIONAL, _Field.TYPE_MESSAGE)
        ):
            raise ValueError(f'"{field.name}" stands outside a message, so it must be an optional message NAME_param')
    round_defaults([root])
    try:
        pb.DESCRIPTOR.pool.AddSerializedFile(file.SerializeToString())
        return message_class(pb.DESCRIPTOR.pool.FindMessageTypeByName(f"{package}.{root.name}"))
    except (TypeError, KeyError) as error:
        raise ValueError(str(error).replace(f"{package}.{root.name}.", "")) from None


class _Reader:
    def __init__(self, source: str) -> None:
        self._source, self._line = source, 1
        self._tokens = (token for token in _TOKEN.finditer(source) if not token[0].startswith(("//", "/*")))
        self._defined: dict[str, list[str] | None] = {}  # by full name: an enum's values, or None for a message
        self._fields: list[tuple[Any, str, int]] = []  # each with its scope and line

    def _take(self, pattern: str, what: str) -> str:
        token = next(self._tokens, None)
        self._line = self._source.count("\n", 0, token.start()) + 1 if token else self._line
        if not re.fullmatch(pattern, word := token[0] if token else ""):
            raise self._error(f"expected {what}, but found {repr(word) if word else 'the end'}")
        return word

    def _error(self, problem: str) -> ValueError:
        return ValueError(f"line {self._line}: {problem}")

    def _name(self) -> str:
        return self._take(r"[A-Za-z_]\w*", "a name")

    def _number(self) -> int:
        self._take("=", "'='")
        return int(self._take(r"-?(0|[1-9]\d{0,8}|0x[0-7]?[\da-fA-F]{1,7})", "a number"), 0)

    def body(self, message: Any, scope: str, end: str) -> None:
        starts = f"optional|required|repeated|message|enum|;|{end}"
        while (word := self._take(starts, "optional, required, repeated, message or enum")) != end:
            if word in _LABELS:
                self._field(message, _LABELS[word], scope)
            elif word != ";":
                name = self._name()
                self._take(r"\{", "'{'")
                if word == "enum":
                    self._defined[f"{scope}.{name}"] = self._enum(message.enum_type.add(name=name))
                else:
                    self._defined[f"{scope}.{name}"] = None
                    self.body(message.nested_type.add(name=name), f"{scope}.{name}", "}")

    def _enum(self, enum: Any) -> list[str]:
        while (name := self._take(r"[A-Za-z_]\w*|\}", "a name")) != "}":
            enum.value.add(name=name, number=self._number())
            self._take(";", "';'")
        return [value.name for value in enum.value]

    def _field(self, message: Any, label: int, scope: str) -> None:
        type_name, name, number = self._take(r"[\w.]+", "a type"), self._name(), self._number()
        if any(name == other.name or number == other.number for other in message.field):
            raise self._error(f'the name or the number of "{name}" is taken')
        field = message.field.add(label=label, type_name=type_name, name=name, number=number)
        self._fields.append((field, scope, self._line))
        word = self._take(r"[;\[]", "';'")
        while word in "[,":
            option = self._take("default|packed|deprecated", "default")
            self._take("=", "'='")
            value = self._take(r".*[\w\"'.]", "a value")
            if option == "default":
                field.default_value = value
            if (word := self._take(r"[,\]]", "']'")) == "]":
                word = self._take(";", "';'")

    def resolve(self) -> None:
        """Gives each field its type, which is looked for from its own message outwards, and checks its default."""
        for field, scope, self._line in self._fields:  # noqa: B020
            if field.type_name in _SCALARS.split():
                field.type = getattr(_Field, f"TYPE_{field.type_name.upper()}")
                field.ClearField("type_name")
                values = None
            else:
                full_name, values = self._find(field.type_name, scope)
                field.type_name, field.type = (
                    f".{full_name}",
                    _Field.TYPE_MESSAGE if values is None else _Field.TYPE_ENUM,
                )
            if field.HasField("default_value"):
                try:
                    field.default_value = _default(field, values)
                except (ValueError, KeyError):
                    raise self._error(f'"{field.name}" cannot have the default {field.default_value}') from None

    def _find(self, name: str, scope: str) -> tuple[str, list[str] | None]:
        while scope:
            if (full_name := f"{scope}.{name}") in self._defined:
                return full_name, self._defined[full_name]
            scope = scope.rpartition(".")[0]
        *outer, last = name.removeprefix("caffe.").split(".")
        holder = pb.DESCRIPTOR.message_types_by_name.get(outer[0]) if len(outer) == 1 else None
        if not outer and last in pb.DESCRIPTOR.message_types_by_name:
            return f"caffe.{last}", None
        if (holder or not outer) and (enum := (holder or pb.DESCRIPTOR).enum_types_by_name.get(last)):
            return enum.full_name, list(enum.values_by_name)
        raise self._error(f'unknown type "{name}"')


def _default(field: Any, enum_values: list[str] | None) -> str:
    """As a descriptor spells it."""
    given: str = field.default_value
    if field.label == _Field.LABEL_REPEATED or field.type == _Field.TYPE_MESSAGE:
        raise ValueError
    if field.type in (_Field.TYPE_STRING, _Field.TYPE_BYTES):
        if given[0] not in "\"'":
            raise ValueError
        return given[1:-1] if field.type == _Field.TYPE_BYTES else text_encoding.CUnescape(given[1:-1]).decode()
    if field.type in (_Field.TYPE_FLOAT, _Field.TYPE_DOUBLE):
        return repr(text_format.ParseFloat(given))
    if words := enum_values or (["true", "false"] if field.type == _Field.TYPE_BOOL else None):
        return words[words.index(given)]
    return str(int(given, 0))
