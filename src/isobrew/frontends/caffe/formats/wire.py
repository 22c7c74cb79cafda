"""Protobuf's binary encoding, for the messages that hold arrays.

The protobuf library would copy every array twice in each direction, and would parse a whole layer although forks give
its field numbers different meanings. Here an array stays where it is, and only the fields asked for are interpreted.
"""

import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TypeAlias

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from isobrew.errors import ModelError
from isobrew.files import StrPath, atomic_write, read_bytes
from isobrew.identify import Kind, identify, unreadable

from .schema import Message

# An encoded message in pieces, so that an array can be a piece as it lies in memory.
Pieces: TypeAlias = list[bytes | memoryview]

MAX_MESSAGE_SIZE = 2**31 - 1
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = {_FIXED64: 8, _FIXED32: 4}


class Fields:
    """The outermost fields of an encoded message. As in protobuf, a field of the wrong wire type counts as absent."""

    def __init__(self, message_type: Message, content: bytes | memoryview) -> None:
        self._type = message_type
        self._integers: dict[int, int] = {}
        self._floats: dict[int, memoryview] = {}
        self._chunks: dict[int, list[memoryview]] = {}
        self._scan(memoryview(content))

    def integer(self, name: str) -> int | None:
        return self._integers.get(_number(self._type, name))

    def real(self, name: str) -> float | None:
        found = self._floats.get(_number(self._type, name))
        return None if found is None else float(struct.unpack("<f", found)[0])

    def chunks(self, name: str) -> list[memoryview]:
        """Each occurrence of a field that holds a message, a string or packed numbers."""
        return self._chunks.get(_number(self._type, name), [])

    def string(self, name: str) -> bytes:
        chunks = self.chunks(name)
        return bytes(chunks[-1]) if chunks else b""

    def _scan(self, view: memoryview) -> None:
        position = 0
        while position < len(view):
            tag, position = _read_varint(view, position)
            number, wire_type = tag >> 3, tag & 7
            if number == 0:
                raise DecodeError("field number 0")
            if wire_type == _VARINT:
                value, position = _read_varint(view, position)
                self._integers[number] = value - (1 << 64) if value >> 63 else value
            elif wire_type == _DELIMITED:
                size, start = _read_varint(view, position)
                position = start + size
                self._chunks.setdefault(number, []).append(view[start:position])
            elif wire_type not in _FIXED_SIZES:
                raise DecodeError(f"wire type {wire_type}")
            elif (number, wire_type) in _unpacked_arrays(self._type):
                # Too many fields for a Python loop. The library reads them and writes them back packed.
                self._chunks.clear()
                self._scan(memoryview(self._type.FromString(bytes(view)).SerializeToString()))
                return
            else:
                if wire_type == _FIXED32:
                    self._floats[number] = view[position : position + 4]
                position += _FIXED_SIZES[wire_type]
        if position > len(view):
            raise DecodeError("a field runs past the end")


def reading(path: StrPath, message_type: Message, expected: Kind) -> AbstractContextManager[Fields]:
    return decoding(read_bytes(path), str(path), message_type, expected)


@contextmanager
def decoding(content: bytes | memoryview, name: str, message_type: Message, expected: Kind) -> Iterator[Fields]:
    """The message in a file. A DecodeError in the body becomes a ModelError that says what the file seems to be."""
    try:
        yield Fields(message_type, content)
    except DecodeError:
        raise unreadable(name, identify(bytes(content)), expected) from None


def field(message_type: Message, name: str, value: Pieces) -> Pieces:
    """Encode a field of `message_type` that holds a message, a string or packed numbers."""
    tag = _number(message_type, name) << 3 | _DELIMITED
    return [_varint(tag) + _varint(sum(map(len, value))), *value]


def write_message(path: StrPath, pieces: Pieces) -> None:
    size = sum(map(len, pieces))
    if size > MAX_MESSAGE_SIZE:
        raise ModelError(f"{path}: {size:,} bytes is over protobuf's limit of 2 GiB; save in the HDF5 format instead")
    with atomic_write(path) as file:
        file.writelines(pieces)


def _number(message_type: Message, name: str) -> int:
    return int(message_type.DESCRIPTOR.fields_by_name[name].number)


@cache
def _unpacked_arrays(message_type: Message) -> set[tuple[int, int]]:
    """The number and wire type under which each packed array of floats appears if it is written value by value."""
    wire_types = {FieldDescriptor.TYPE_FLOAT: _FIXED32, FieldDescriptor.TYPE_DOUBLE: _FIXED64}
    packed = [field for field in message_type.DESCRIPTOR.fields if field.GetOptions().packed]
    return {(field.number, wire_types[field.type]) for field in packed if field.type in wire_types}


def _read_varint(view: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(view[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError("an integer does not end")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
