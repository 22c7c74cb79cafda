"""Holds an exported file against isobrew's own result."""

import contextlib
import math
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from isobrew.errors import Error, ModelWarning
from isobrew.files import StrPath
from isobrew.frontends.caffe.net.net import Net
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.stand_in import real_onnxruntime

from .axes import HEIGHT, WIDTH

TOLERANCE = 1e-4


def run_onnxruntime(path: StrPath, inputs: dict[str, Array]) -> list[Array]:
    onnxruntime = real_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(os.fspath(path), options, providers=["CPUExecutionProvider"])
        outputs: Any = session.run(None, {given.name: inputs[given.name] for given in session.get_inputs()})
    except Exception as error:  # its exceptions have no common base
        raise Error(f"ONNX Runtime cannot run {os.fspath(path)}: {error}") from None
    return list(outputs)


def relative_error(got: Array, expected: Array) -> float:
    """The largest difference, relative to the expected array's largest finite magnitude."""
    if got.shape != expected.shape:
        return math.inf
    differs = (got != expected) & ~(np.isnan(got) & np.isnan(expected))
    gaps = np.abs(got[differs].astype(np.float64) - expected[differs])
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=np.finfo(np.float32).tiny)
    return float(np.nan_to_num(gaps, nan=math.inf, posinf=math.inf).max(initial=0) / scale)


def other_size(net: Net, inputs: dict[str, Shape], exported: onnx.ModelProto) -> dict[str, Shape]:
    """The inputs' shapes at the first larger size that the net takes, by preference one that no stride divides."""
    axes = {given.name: given.type.tensor_type.shape.dim for given in exported.graph.input}
    for height, width in (7, 13), (32, 64), (64, 128), (256, 256):
        more, shapes = {HEIGHT: height, WIDTH: width}, dict(inputs)
        for name, stated in axes.items():
            shapes[name] = tuple(n + more.get(axis.dim_param, 0) for n, axis in zip(inputs[name], stated, strict=True))
        with contextlib.suppress(Error), warnings.catch_warnings(action="ignore", category=ModelWarning):
            for name, shape in shapes.items():
                net.blobs[name].reshape(*shape)
            net.reshape()
            return shapes
    return {}


def errors_in_onnxruntime(
    model: Callable[..., dict[str, Array]], shapes: dict[str, Shape], path: StrPath
) -> dict[str, float]:
    """Each output's relative error on seeded inputs from 0 to 1."""
    rng = np.random.default_rng(0)
    inputs = {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
    pairs = zip(model(**inputs).items(), run_onnxruntime(path, inputs), strict=True)
    return {name: relative_error(got, expected) for (name, expected), got in pairs}
