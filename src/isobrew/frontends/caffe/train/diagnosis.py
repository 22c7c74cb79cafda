"""Finds out why a micro-batch went wrong."""

import numpy as np

from isobrew.errors import Error
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import HostLayer
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.step import DeviceStep
from isobrew.runtime.storage import Storage


def is_finite(blob: Blob) -> bool:
    return bool(np.isfinite(blob.storage.peek(blob.shape)).all())


def keep_originals(net: Net) -> None:
    """Makes each pass keep a source's data that a layer overwrites in place, so that the pass can be repeated."""
    intact = {top.storage for step in net.steps if step.is_source for top in step.tops}
    for step in (step for step in net.steps if not step.is_source and not step.is_view):
        for position, blob in enumerate(step.bottoms):
            if blob in step.tops and blob.storage in intact and isinstance(step, DeviceStep):
                step.originals[position] = Storage(net.real)
        intact.difference_update(top.storage for top in step.tops)


def _undo_forward(net: Net) -> None:
    for step in (step for step in net.steps if isinstance(step, DeviceStep)):
        for position, original in step.originals.items():
            step.bottoms[position].storage.write(original.peek(step.bottoms[position].shape))
    for (*_, shape), state in net.carried.items():
        state.now.write(state.before.peek(shape))


def diagnose(net: Net, batch: int, iteration: int) -> Error:
    """Repeats a forward pass a layer at a time. An index out of range raises its own error, which names the record."""
    # Not every source can go back, so data that is still there is not fetched again.
    data_is_there = batch == net.batch - 1
    _undo_forward(net)
    if not data_is_there:
        net.seek(batch)
        net.begin_pass()
    for step in net.steps:
        if not (step.is_source and data_is_there):
            net.continue_forward(step.index, step.index + 1)
        for name, top in zip(step.output_names, step.tops, strict=True):
            if is_finite(top):
                continue
            bad = ~np.isfinite(values := top.storage.peek(top.shape))
            cause = "" if all(map(is_finite, step.layer.blobs)) else ", as are its weights"
            row = int(bad.argmax()) * (*top.shape, 1)[0] // top.count
            origin = next(s.layer for s in net.steps if any(blob.storage is top.storage for blob in s.tops))
            if isinstance(origin, HostLayer) and (record := origin.describe_row(row)):
                cause = f" ({record})"
            return Error(
                f'{step.where}: its top "{name}" is the first that is {"NaN" if np.isnan(values).any() else "infinite"}'
                f"{cause}; training stopped at iteration {iteration}"
            )
    return Error(
        f"{net.path}: training stopped at iteration {iteration}, whose loss is not finite or whose labels are out of"
        " range. No layer showed the fault when the pass was repeated: a Python layer may have given other data"
    )
