"""Leaves a model's large weights in its file while the rest is parsed, so that each is copied once and not four times.

They are then described as external data, whose file is the model's own.
"""

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import onnx
from onnx import TensorProto

LARGE = 2**16  # bytes
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_FIXED_SIZES = {1: 8, 5: 4}  # by protobuf's wire type
_VARINT, _DELIMITED = 0, 2


class _Field(NamedTuple):
    number: int  # 0 unless it is a message or bytes
    start: int
    contents: int
    end: int


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("a number has no end")


def _fields(file: BinaryIO, start: int, stop: int) -> Iterator[_Field]:
    while start < stop:
        file.seek(start)
        number, kind = divmod(_varint(file), 8)
        if kind not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise ValueError("a field is of no known type")
        size = _FIXED_SIZES.get(kind) or _varint(file) * (kind == _DELIMITED)
        field = _Field(number * (kind == _DELIMITED), start, file.tell(), file.tell() + size)
        if field.end > stop:
            raise ValueError("a field goes beyond its message")
        yield field
        start = field.end


def _read(file: BinaryIO, start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)


def parse_into(model: onnx.ModelProto, file: BinaryIO, name: str) -> None:
    """Raises ValueError or DecodeError if the file, which has that name in its folder, is no protobuf message."""
    for field in _fields(file, 0, os.fstat(file.fileno()).st_size):
        if field.number != _GRAPH:
            model.MergeFromString(_read(file, field.start, field.end))
            continue
        start = field.contents
        for part in _fields(file, field.contents, field.end):
            if part.number == _INITIALIZER and part.end - part.contents >= LARGE:
                model.graph.MergeFromString(_read(file, start, part.start))
                _parse_tensor(model.graph.initializer.add(), file, part, name)
                start = part.end
        model.graph.MergeFromString(_read(file, start, field.end))


def _parse_tensor(tensor: TensorProto, file: BinaryIO, whole: _Field, name: str) -> None:
    fields = _fields(file, whole.contents, whole.end)
    raw = next((field for field in fields if field.number == TensorProto.RAW_DATA_FIELD_NUMBER), None)
    if raw:
        tensor.MergeFromString(_read(file, whole.contents, raw.start) + _read(file, raw.end, whole.end))
        is_plain = not (tensor.HasField("raw_data") or tensor.HasField("segment") or tensor.data_location)
        if is_plain and tensor.data_type == TensorProto.FLOAT:
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in ("location", name), ("offset", raw.contents), ("length", raw.end - raw.contents):
                tensor.external_data.add(key=key, value=str(value))
            return
    tensor.ParseFromString(_read(file, whole.contents, whole.end))
