"""Weights files: the binary .caffemodel in all three versions, and HDF5."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from google.protobuf.message import DecodeError

from isobrew.errors import ModelError
from isobrew.files import StrPath, read_view
from isobrew.identify import Kind, wrong_kind
from isobrew.ir.types import Array
from isobrew.limits import MAX_NESTING, within

from . import hdf5, wire
from .blobs import StoredBlob, decode_blobs, encode_blob
from .schema import Message, pb

__all__ = ["StoredBlob", "StoredLayer", "decode_caffemodel", "read_weights", "write_caffemodel", "write_hdf5_weights"]

StoredLayer: TypeAlias = tuple[str, list[StoredBlob | None]]

_MAX_BLOB_INDEX_DIGITS = 4


def read_weights(path: StrPath) -> list[StoredLayer]:
    """The name and blobs of every layer in a weights file.

    HDF5 lists layers by name and holds a shared blob only under its owner. In the other layers that blob is None or,
    if no stored blob follows it, missing from the end of the list.
    """
    return _read_hdf5(path) if hdf5.is_hdf5(path) else decode_caffemodel(read_view(path), str(path))


def write_caffemodel(
    path: StrPath, net_name: str, layers: Iterable[tuple[Message, Sequence[Array], Sequence[Array] | None]]
) -> None:
    """Save layers given as (LayerParameter, data, diffs or None). The arrays replace any blobs in the message."""
    pieces: wire.Pieces = [pb.NetParameter(name=net_name).SerializeToString()]
    for layer, data, diffs in layers:
        settings = pb.LayerParameter()
        settings.CopyFrom(layer)
        settings.ClearField("blobs")
        encoded: wire.Pieces = [settings.SerializeToString()]
        for index, array in enumerate(data):
            encoded += wire.field(pb.LayerParameter, "blobs", encode_blob(array, diffs[index] if diffs else None))
        pieces += wire.field(pb.NetParameter, "layer", encoded)
    wire.write_message(path, pieces)


def write_hdf5_weights(
    path: StrPath, layers: Iterable[tuple[str, Sequence[Array | None], Sequence[Array] | None]]
) -> None:
    """Save layers given as (name, data, diffs or None). Data is None for a shared blob that another layer owns."""
    with hdf5.writing(path) as file:
        file.create_group("data")
        with_blobs = set()
        for name, data, diffs in layers:
            if data and name in with_blobs:
                raise ModelError(f'{path}: HDF5 cannot hold the weights of two layers that are both named "{name}"')
            if data:
                with_blobs.add(name)
            hdf5.write_arrays(_layer_group(file["data"], name), data)
            if diffs is not None:
                hdf5.write_arrays(_layer_group(file.require_group("diff"), name), diffs)


def decode_caffemodel(content: bytes | memoryview, path: str) -> list[StoredLayer]:
    with wire.decoding(content, path, pb.NetParameter, Kind.WEIGHTS) as net:
        old = [_old_layer(chunk) for chunk in net.chunks("layers")]
        layers = [wire.Fields(pb.LayerParameter, chunk) for chunk in net.chunks("layer")]
        # Unknown fields are skipped, so other messages can pass for a net. In a snapshot, field 1 is an integer.
        if not (old or layers) or net.integer("name") is not None:
            raise DecodeError("not a net")
        return [_read_layer(path, layer) for layer in old] + [_read_new_layer(path, layer) for layer in layers]


def _old_layer(content: memoryview) -> wire.Fields:
    """A V1 layer, or the V0 layer that it wraps."""
    layer = wire.Fields(pb.V1LayerParameter, content)
    wrapped = layer.chunks("layer")
    return wire.Fields(pb.V0LayerParameter, wrapped[0]) if wrapped else layer


def _read_layer(path: StrPath, layer: wire.Fields) -> StoredLayer:
    name = layer.string("name").decode(errors="backslashreplace")
    blobs = decode_blobs(layer.chunks("blobs"), f'{path}: layer "{name}", blob')
    if layer.string("type") == b"BN":  # one fork stores as (1, C) what the others store as (1, C, 1, 1)
        blobs = [replace(b, data=b.data[:, :, None, None]) if b.data.ndim == 2 else b for b in blobs]
    return name, [*blobs]


def _read_new_layer(path: StrPath, layer: wire.Fields) -> StoredLayer:
    name, blobs = _read_layer(path, layer)
    if layer.string("type") == b"BatchNorm" and len(blobs) == 5 and _has_own_numbers(layer):
        return name, [blob and replace(blob, is_isobrews=True) for blob in blobs]
    return name, blobs


def _has_own_numbers(layer: wire.Fields) -> bool:
    """isobrew saves NVCaffe's fields under numbers that no fork has."""
    settings = wire.Fields(pb.BatchNormParameter, layer.string("batch_norm_param"))
    return bool(settings.integer("scale_bias") or settings.chunks("scale_filler") or settings.chunks("bias_filler"))


def _read_hdf5(path: StrPath) -> list[StoredLayer]:
    with hdf5.reading(path) as file:
        if "history" in file:
            raise wrong_kind(str(path), Kind.STATE, Kind.WEIGHTS)
        if not _is_group(file.get("data")):
            raise ModelError(f'{path}: this HDF5 file holds no Caffe weights: it has no group named "data"')
        seen: set[Any] = set()
        return [layer for name, group in file["data"].items() for layer in _read_group(path, name, group, seen)]


def _read_group(path: StrPath, name: str, group: Any, seen: set[Any]) -> Iterator[StoredLayer]:
    """The layer in a group, then those nested in it because their names have slashes."""
    if not _is_group(group):
        raise ModelError(f"{path}: this HDF5 file holds no Caffe weights: /data/{name} is not a group")
    if group in seen:  # links could make a few groups into any number of layers
        raise ModelError(f"{path}: /data/{name} is a link to a group that is read already")
    seen.add(group)
    within(name.count("/") + 1, MAX_NESTING, f"{path}: the depth of nested groups")
    nested = {key: item for key, item in group.items() if _is_group(item)}
    datasets = {key: item for key, item in group.items() if key not in nested}
    for key in datasets:
        if not key.isdecimal() or len(key) > _MAX_BLOB_INDEX_DIGITS:
            raise ModelError(f'{path}: layer "{name}": "{key}" is not the index of a blob')
    blobs = {int(key): hdf5.read_array(dataset) for key, dataset in datasets.items()}
    if blobs or not nested:
        yield str(group.attrs.get("name", name)), [blobs.get(index) for index in range(max(blobs, default=-1) + 1)]
    for key, item in nested.items():
        yield from _read_group(path, f"{name}/{key}", item, seen)


def _layer_group(parent: Any, name: str) -> Any:
    """A name that is no relative HDF5 path, or that could run into a blob's index, is kept in an attribute."""
    parts = name.split("/")
    if not {"", "."} & set(parts) and not any(part.isdecimal() for part in parts[1:]):
        return parent.require_group(name)
    group = parent.require_group(f"%{name.encode().hex()}")
    group.attrs["name"] = name
    return group


def _is_group(item: Any) -> bool:
    import h5py

    return isinstance(item, h5py.Group)
