"""The lines of `debug_info`: the mean magnitude of what each layer writes."""

import math
from collections.abc import Sequence

import numpy as np

from isobrew.frontends.caffe.log import log
from isobrew.ir.tensor import Shape
from isobrew.runtime.storage import Storage

from .step import LayerStep, Learnable


def _magnitude(storage: Storage, shape: Shape) -> str:
    return f"{np.abs(storage.peek(shape)).sum(dtype=np.float64) / max(math.prod(shape), 1):g}"


def log_forward(step: LayerStep) -> None:
    start = f"    [Forward] Layer {step.layer.name},"
    for name, top in zip(step.output_names, step.tops, strict=True):
        log(f"{start} top blob {name} data: {_magnitude(top.storage, top.shape)}", "net.cpp:591")
    for index, blob in enumerate(step.layer.blobs):
        name = (step.layer.spec.param[index].name if index < len(step.layer.spec.param) else "") or str(index)
        log(f"{start} param blob {name} data: {_magnitude(blob.storage, blob.shape)}", "net.cpp:603")


def log_backward(step: LayerStep) -> None:
    if not step.runs_backward:
        return
    start = f"    [Backward] Layer {step.layer.name},"
    for name, bottom, needed in zip(step.layer.spec.bottom, step.bottoms, step.bottom_needs_gradient, strict=True):
        if needed:
            log(f"{start} bottom blob {name} diff: {_magnitude(bottom.diff_storage, bottom.shape)}", "net.cpp:619")
    for index, blob in enumerate(step.layer.blobs):
        if step.param_needs_gradient[index]:
            log(f"{start} param blob {index} diff: {_magnitude(blob.diff_storage, blob.shape)}", "net.cpp:630")


def log_norms(learnables: Sequence[Learnable]) -> None:
    sums, squares = np.zeros(2), np.zeros(2)
    for blob in (learnable.blob for learnable in learnables):
        for k, storage in enumerate((blob.storage, blob.diff_storage)):
            sums[k] += np.abs(storage.peek(blob.shape)).sum(dtype=np.float64)
            squares[k] += np.square(storage.peek(blob.shape), dtype=np.float64).sum()
    log(
        f"    [Backward] All net params (data, diff): L1 norm = ({sums[0]:g}, {sums[1]:g});"
        f" L2 norm = ({math.sqrt(squares[0]):g}, {math.sqrt(squares[1]):g})",
        "net.cpp:719",
    )
