"""Holds an exported file against isobrew's own result."""

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from isobrew.errors import Error
from isobrew.files import StrPath
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array

TOLERANCE = 1e-4


def run_onnxruntime(path: StrPath, inputs: dict[str, Array]) -> list[Array]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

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


def errors_in_onnxruntime(
    model: Callable[..., dict[str, Array]], shapes: dict[str, Shape], path: StrPath
) -> dict[str, float]:
    """Each output's relative error on seeded inputs from 0 to 1."""
    rng = np.random.default_rng(0)
    inputs = {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
    pairs = zip(model(**inputs).items(), run_onnxruntime(path, inputs), strict=True)
    return {name: relative_error(got, expected) for (name, expected), got in pairs}
