"""Reads an .onnx file, and the tensors that it holds or keeps in files beside it."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from isobrew.errors import ModelError, require
from isobrew.files import open_model_file, read_bytes
from isobrew.identify import Kind, identify
from isobrew.ir.types import Array
from isobrew.limits import MAX_ELEMENTS, MAX_LAYERS, within

Type = np.dtype[Any]
_INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
TYPES: dict[int, Type] = {
    (code := getattr(TensorProto, name)): helper.tensor_dtype_to_np_dtype(code)
    for name in ("FLOAT", "FLOAT16", "DOUBLE", "BOOL", *_INTEGERS)
}


def type_name(code: int) -> str:
    return TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"number {code}"


def read_model(path: str) -> onnx.ModelProto:
    content = read_bytes(path)
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        found = identify(content)
        if found in (Kind.BINARY, Kind.STATE, Kind.BLOB):  # ONNX starts with the same tags as these
            raise ModelError(f"{path}: the file is truncated or corrupt, or is not an ONNX model")
        raise ModelError(f"{path}: expected an ONNX model, but this is {found.value}")
    within(len(model.graph.node), MAX_LAYERS, f"{path}: the number of nodes")
    return model


def read_tensor(tensor: TensorProto, model_path: str) -> Array:
    require(tensor.data_type in TYPES, f"tensors of type {type_name(tensor.data_type)} are not supported")
    shape, dtype = tuple(tensor.dims), TYPES[tensor.data_type]
    require(min(shape, default=0) >= 0 and math.prod(shape) <= MAX_ELEMENTS, f"an array cannot have shape {shape}")
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            content = _external_bytes(entries, math.prod(shape) * dtype.itemsize, model_path)
            return np.frombuffer(content, dtype.newbyteorder("<")).reshape(shape)
        return numpy_helper.to_array(tensor)
    except ModelError:
        raise
    except (ValueError, TypeError, OSError) as error:
        raise ModelError(f"its data cannot be read as {dtype} of shape {shape}: {error}") from None


def _external_bytes(entries: dict[str, str], size: int, model_path: str) -> bytes:
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    path = Path(os.path.realpath(Path(model_path).parent / location))
    # Download caches link both the model and its data to one other folder.
    folders = Path(model_path).parent.resolve(), Path(model_path).resolve().parent
    require(any(map(path.is_relative_to, folders)), f'its external data "{location}" lies outside the model\'s folder')
    require(path.is_file(), f'its external data "{location}" is not a file in the model\'s folder')
    require(int(entries.get("length", size)) == size, f"it needs {size} bytes, but lists {entries.get('length')}")
    require(
        0 <= offset <= path.stat().st_size - size,
        f'its external data "{location}" is truncated: it lacks {size} bytes at offset {offset}',
    )
    with open_model_file(path) as file:
        file.seek(offset)
        return file.read(size)
