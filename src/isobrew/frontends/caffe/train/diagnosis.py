"""Finds out why a micro-batch went wrong."""

import numpy as np

from isobrew.errors import Error
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.net.net import Net


def is_finite(blob: Blob) -> bool:
    return bool(np.isfinite(blob.storage.peek(blob.shape)).all())


def diagnose(net: Net, batch: int, iteration: int) -> Error:
    """Repeats a forward pass a layer at a time. An index out of range raises its own error, which names the record."""
    # Not every source can go back, so data that is still there is not fetched again.
    data_is_there = batch == net.batch - 1
    net.undo_forward()
    if not data_is_there:
        net.seek(batch)
        net.begin_pass()
    for step in net.steps:
        if not (step.is_source and data_is_there):
            net.continue_forward(step.index, step.index + 1)
        for name, top in zip(step.top_names, step.tops, strict=True):
            if is_finite(top):
                continue
            bad = ~np.isfinite(values := top.storage.peek(top.shape))
            cause = "" if all(map(is_finite, step.layer.blobs)) else ", as are its weights"
            row = int(bad.argmax()) * (*top.shape, 1)[0] // top.count
            if record := net.describe_row(top, row):
                cause = f" ({record})"
            return Error(
                f'{step.where}: its top "{name}" is the first that is {"NaN" if np.isnan(values).any() else "infinite"}'
                f"{cause}; training stopped at iteration {iteration}"
            )
    return Error(
        f"{net.path}: training stopped at iteration {iteration}, whose loss is not finite or whose labels are out of"
        " range. No layer showed the fault when the pass was repeated: a Python layer may have given other data"
    )
