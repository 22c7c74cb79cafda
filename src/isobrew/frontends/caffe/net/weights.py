"""Moves parameters between a net and weights files, or other nets, by layer name."""

import os

from isobrew.digest import digest
from isobrew.errors import ModelError, error_context, warn
from isobrew.files import StrPath
from isobrew.frontends.caffe.formats.weights import read_weights, write_caffemodel, write_hdf5_weights
from isobrew.runtime.storage import Storage

from .net import Net
from .step import LayerStep

MAX_NAMED = 8


def _steps_by_name(net: Net) -> dict[str, list[LayerStep]]:
    """Layers with parameters. Namesakes are matched in order."""
    found: dict[str, list[LayerStep]] = {}
    for step in net.steps:
        found.setdefault(step.layer.name, []).append(step)
    return {name: [step for step in steps if step.layer.blobs] or steps for name, steps in found.items()}


def split_paths(*lists: str) -> list[str]:
    """The files in Caffe's comma-separated lists of weights."""
    return [path.strip() for listed in lists for path in listed.split(",") if path.strip()]


def load_weights(net: Net, *paths: StrPath, may_miss: bool = False) -> None:
    """Later files override earlier ones. Nothing changes unless everything fits.

    Unless it `may_miss`, a file that matches no layer is an error, and a layer left without weights a warning.
    """
    writes = {}
    for path in paths:
        waiting, matched = _steps_by_name(net), False
        for name, held in read_weights(path):
            if name not in waiting:
                net.setup_log.ignore_source(name)
            if not held or not waiting.get(name):
                continue
            step = waiting[name].pop(0)
            blobs, matched = step.layer.blobs, True
            if step.layer.ignores_weights:
                continue
            with error_context(step.where):
                stored = step.layer.adopt(held)
            # An HDF5 file leaves out a parameter that its layer only borrows.
            absent = [k for k in range(len(blobs)) if k >= len(stored) or stored[k] is None]
            if len(stored) > len(blobs) or any(step.learnables[k].blob is blobs[k] for k in absent):
                raise ModelError(
                    f"{step.where}: it has {len(blobs)} parameter(s), but {os.fspath(path)} holds {len(stored)}"
                )
            for index, (blob, source) in enumerate(zip(blobs, stored, strict=False)):
                if source is None:
                    continue
                if not source.fits(blob.shape):
                    raise ModelError(
                        f"{step.where}: its parameter {index} has shape {blob.shape}, but {os.fspath(path)} holds shape"
                        f" {source.data.shape}; to learn this layer afresh, rename it"
                    )
                writes[blob.storage] = source.data
                if source.diff is not None:
                    if source.diff.size != blob.count:
                        raise ModelError(
                            f"{step.where}: its parameter {index} has {blob.count} values,"
                            f" but {os.fspath(path)} holds a diff of {source.diff.size}"
                        )
                    writes[blob.diff_storage] = source.diff
        if net.learnables and not matched and not may_miss:
            raise ModelError(f"{os.fspath(path)} holds weights for none of the layers in {net.path}")
    for storage, array in writes.items():
        storage.write(array)
    left = [f'"{s.layer.name}"' for s in net.steps if any(blob.storage not in writes for blob in s.layer.blobs)]
    if left and not may_miss:
        names = ", ".join(left[:MAX_NAMED]) + (f" and {len(left) - MAX_NAMED} more" if len(left) > MAX_NAMED else "")
        files = ", ".join(os.fspath(path) for path in paths)
        warn(f"{files} holds no weights for {names}, whose values stay as they were")


def share_weights(net: Net, source: Net) -> None:
    """Makes the layers of `net` use the very parameters of their namesakes in `source`."""
    waiting, replaced = _steps_by_name(net), {}
    for other in source.steps:
        if not other.layer.blobs or not waiting.get(other.layer.name):
            continue
        step = waiting[other.layer.name].pop(0)
        own, given = ([blob.shape for blob in s.layer.blobs] for s in (step, other))
        if own != given:
            raise ModelError(f"{step.where}: its parameters have shapes {own}, but those to share have {given}")
        replaced.update({a.storage: b.storage for a, b in zip(step.layer.blobs, other.layer.blobs, strict=True)})
    replace_storages(net, replaced)


def replace_storages(net: Net, replaced: dict[Storage, Storage]) -> None:
    """Gives the net's parameters other storage."""
    if all(own is given for own, given in replaced.items()):
        return
    for step in net.steps:
        for blob in step.layer.blobs:
            blob.storage = replaced.get(blob.storage, blob.storage)
    net.functions.clear()


def save_weights(net: Net, path: StrPath, hdf5: bool = False, with_diffs: bool = False) -> None:
    layers = []
    for step in net.steps:
        blobs = step.layer.blobs
        diffs = [blob.diff_storage.peek(blob.shape) for blob in blobs] if with_diffs else None
        layers.append((step, [blob.storage.peek(blob.shape) for blob in blobs], diffs))
    if not hdf5:
        write_caffemodel(path, net.name, [(step.layer.spec, data, diffs) for step, data, diffs in layers])
        return
    owned = [
        (
            step.layer.name,
            [a if p.blob is b else None for a, p, b in zip(data, step.learnables, step.layer.blobs, strict=True)],
            diffs,
        )
        for step, data, diffs in layers
    ]
    write_hdf5_weights(path, owned)


def weights_digest(net: Net) -> str:
    """The digest of a net's parameters in the order of its layers. One that layers share counts once."""
    return digest(each.blob.storage.peek(each.blob.shape) for each in net.learnables)
