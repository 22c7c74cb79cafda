"""Arrays to and from BlobProto."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from isobrew.errors import ModelError
from isobrew.files import StrPath
from isobrew.identify import Kind
from isobrew.ir.types import Array

from . import wire
from .schema import Message, pb

_LEGACY_AXES = ("num", "channels", "height", "width")
_RAW_TYPES = {pb.DOUBLE: "<f8", pb.FLOAT: "<f4", pb.FLOAT16: "<f2"}


@dataclass
class StoredBlob:
    """An array from a file."""

    data: Array  # float32; may be a read-only, unaligned view of the file's bytes
    legacy: bool = False  # the shape came from num, channels, height and width
    diff: Array | None = None  # flat
    is_isobrews: bool = False  # of a BatchNorm with NVCaffe's scale and bias: isobrew saved it

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether Caffe would load this into a blob of that shape."""
        padding = (1,) * (4 - len(shape)) if self.legacy else ()
        return self.data.shape == (*padding, *shape)


def _stored_values(blob: wire.Fields, where: str) -> tuple[list[memoryview], np.dtype[Any]]:
    if any(doubles := blob.chunks("double_data")):
        return doubles, np.dtype("<f8")
    if any(floats := blob.chunks("data")) or not blob.chunks("raw_data"):
        return floats, np.dtype("<f4")
    if (raw_type := blob.integer("raw_data_type")) not in _RAW_TYPES:
        raise ModelError(f"{where}: its raw_data_type must be DOUBLE, FLOAT or FLOAT16")
    return blob.chunks("raw_data")[-1:], np.dtype(_RAW_TYPES[raw_type])


def decode_blob(blob: wire.Fields, where: str) -> StoredBlob:
    """The array in an encoded BlobProto. `where` starts the message of any error."""
    sizes = [blob.integer(axis) for axis in _LEGACY_AXES]
    legacy = any(size is not None for size in sizes)
    shape = tuple([size or 0 for size in sizes] if legacy else pb.BlobShape.FromString(blob.string("shape")).dim)
    chunks, dtype = _stored_values(blob, where)
    content = chunks[0] if len(chunks) == 1 else b"".join(chunks)
    if min(shape, default=0) < 0 or len(content) != math.prod(shape) * dtype.itemsize:
        raise ModelError(f"{where}: its shape is {shape}, but it holds {len(content) / dtype.itemsize:.15g} values")
    try:
        values = np.frombuffer(content, dtype).reshape(shape)
    except ValueError as error:
        raise ModelError(f"{where}: its shape {shape} is impossible: {error}") from None
    return StoredBlob(values.astype(np.float32, copy=False), legacy, _stored_diff(blob))


def _stored_diff(blob: wire.Fields) -> Array | None:
    for field, dtype in ("double_diff", np.dtype("<f8")), ("diff", np.dtype("<f4")):
        if any(chunks := blob.chunks(field)):
            content = chunks[0] if len(chunks) == 1 else b"".join(chunks)
            if len(content) % dtype.itemsize:
                raise DecodeError(f"its {field} is cut short")
            return np.frombuffer(content, dtype)
    return None


def decode_blobs(chunks: Sequence[memoryview], where: str) -> list[StoredBlob]:
    return [decode_blob(wire.Fields(pb.BlobProto, chunk), f"{where} {index}") for index, chunk in enumerate(chunks)]


def encode_blob(data: ArrayLike, diff: ArrayLike | None = None) -> wire.Pieces:
    """An encoded BlobProto, sharing memory with arrays that are contiguous float32."""
    pieces: wire.Pieces = []
    for name, values in ("data", data), ("diff", diff):
        if values is not None and np.size(values):
            pieces += wire.field(pb.BlobProto, name, [np.asarray(values, "<f4").ravel().view(np.uint8).data])
    return pieces + wire.field(pb.BlobProto, "shape", [pb.BlobShape(dim=np.shape(data)).SerializeToString()])


def blob_to_array(blob: Message) -> Array:
    """A BlobProto's data, as a new float32 array."""
    return decode_blob(wire.Fields(pb.BlobProto, blob.SerializeToString()), "blob").data.copy()


def array_to_blob(array: ArrayLike, diff: ArrayLike | None = None) -> Message:
    return pb.BlobProto.FromString(b"".join(encode_blob(array, diff)))


def read_blob(path: StrPath) -> Array:
    """The array in a .binaryproto file, such as a mean image."""
    with wire.reading(path, pb.BlobProto, Kind.BLOB) as blob:
        if not any(map(blob.chunks, ("data", "double_data", "raw_data"))):
            raise DecodeError("no data")
        return decode_blob(blob, str(path)).data.copy()
