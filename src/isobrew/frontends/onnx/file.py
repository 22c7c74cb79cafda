"""Reads an ONNX model, and the tensors that it holds or keeps in files beside it."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from isobrew.devices.memory import host_zeros
from isobrew.errors import ModelError, require
from isobrew.files import StrPath, open_model_file, read_bytes
from isobrew.identify import Kind, identify
from isobrew.ir.types import Array
from isobrew.limits import MAX_ELEMENTS, MAX_FILE_BYTES, MAX_NESTING, require_memory

from .large_weights import LARGE, parse_into

Type = np.dtype[Any]
Source = StrPath | bytes | bytearray | memoryview | onnx.ModelProto
IN_MEMORY = "<ONNX model>"
_INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
TYPES: dict[int, Type] = {
    (code := getattr(TensorProto, name)): helper.tensor_dtype_to_np_dtype(code)
    for name in ("FLOAT", "FLOAT16", "DOUBLE", "BOOL", *_INTEGERS)
}


def type_name(code: int) -> str:
    return TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"number {code}"


class Metadata(NamedTuple):
    """What a model says about itself, by the names of ModelProto's fields."""

    producer_name: str
    producer_version: str
    domain: str
    model_version: int
    doc_string: str
    graph_name: str
    graph_doc_string: str
    metadata_props: dict[str, str]
    ir_version: int

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "Metadata":
        about = model.producer_name, model.producer_version, model.domain, model.model_version, model.doc_string
        properties = {entry.key: entry.value for entry in model.metadata_props}
        return cls(*about, model.graph.name, model.graph.doc_string, properties, model.ir_version)


def read_model(source: Source) -> tuple[onnx.ModelProto, str, str | None]:
    """A model that may be changed, its name in messages, and its file if it has one."""
    file = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    model, name = onnx.ModelProto(), IN_MEMORY if file is None else file
    if isinstance(source, onnx.ModelProto):
        require(source.graph.output, f"{name} has no outputs")
        model.CopyFrom(source)
        return model, name, file
    if file and _parsed_without_weights(model, file):
        return model, name, file
    content = read_bytes(source) if isinstance(source, str | os.PathLike) else bytes(source)
    try:
        model.ParseFromString(content)
    except DecodeError as error:
        too_deep = f"{name}: it is nested deeper than protobuf reads; isobrew's limit is {MAX_NESTING} sub-graphs deep"
        require("MaxDepth" not in str(error), too_deep)
        model.Clear()
    if not model.graph.output:
        found = identify(content)
        if found in (Kind.ONNX, Kind.BINARY, Kind.STATE, Kind.BLOB):  # ONNX starts with the same tags as these
            raise ModelError(f"{name}: the file is truncated or corrupt, or is not an ONNX model")
        raise ModelError(f"{name}: expected an ONNX model, but this is {found.value}")
    return model, name, file


def _parsed_without_weights(model: onnx.ModelProto, path: str) -> bool:
    """False for a pipe, a small file and one that is no model. Reading those whole also finds what is wrong."""
    if not (os.path.isfile(path) and 16 * LARGE <= os.path.getsize(path) <= MAX_FILE_BYTES):
        return False
    with open_model_file(path) as file:
        try:
            parse_into(model, file, os.path.basename(path))
        except (DecodeError, ValueError):
            return False
    return bool(model.graph.output)


def read_sparse_tensor(sparse: onnx.SparseTensorProto, model_path: str | None) -> Array:
    """With zeros wherever it has no value."""
    shape = _checked_shape(sparse.dims)
    values, indices = read_tensor(sparse.values, model_path), read_tensor(sparse.indices, model_path)
    bounds = shape if indices.ndim == 2 else (math.prod(shape),)
    fits = values.ndim == 1 and indices.shape in (values.shape, (len(values), len(shape))) and indices.dtype.kind == "i"
    require(
        fits and ((indices >= 0) & (indices < bounds)).all(), f"its indices do not fit its values and shape {shape}"
    )
    require_memory(math.prod(shape) * values.itemsize)
    dense = np.zeros(bounds, values.dtype)
    dense[tuple(indices.reshape(len(values), len(bounds)).T)] = values
    return dense.reshape(shape)


def _checked_shape(extents: Iterable[int]) -> tuple[int, ...]:
    shape = tuple(extents)
    require(min(shape, default=0) >= 0 and math.prod(shape) <= MAX_ELEMENTS, f"an array cannot have shape {shape}")
    return shape


def read_tensor(tensor: TensorProto, model_path: str | None) -> Array:
    require(tensor.data_type in TYPES, f"tensors of type {type_name(tensor.data_type)} are not supported")
    shape, dtype = _checked_shape(tensor.dims), TYPES[tensor.data_type]
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            if model_path is None:
                raise ModelError("its data is in a file beside the model's, so load the model by its path")
            entries = {entry.key: entry.value for entry in tensor.external_data}
            content = _external_bytes(entries, math.prod(shape) * dtype.itemsize, model_path)
            return content.view(dtype.newbyteorder("<")).reshape(shape)
        return numpy_helper.to_array(tensor)
    except ModelError:
        raise
    except (ValueError, TypeError, OSError) as error:
        raise ModelError(f"its data cannot be read as {dtype} of shape {shape}: {error}") from None


def _external_bytes(entries: dict[str, str], size: int, model_path: str) -> Array:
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
        content = host_zeros(size, zeroed=False)  # which a storage can take over
        require(file.readinto(content.data) == size, f'its external data "{location}" is truncated')
        return content
