"""Tells ONNX Runtime from `isobrew.ort` under its name, with which a comparison would always agree."""

import importlib.util
import os
from typing import Any

from .errors import Error


def is_stand_in(onnxruntime: Any) -> bool:
    return bool(onnxruntime.InferenceSession.__module__.startswith("isobrew."))


def _imported() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def why_no_onnxruntime() -> str | None:
    if not importlib.util.find_spec("onnxruntime"):
        return "ONNX Runtime is not installed"
    return "isobrew.ort stands in for ONNX Runtime in this process" if is_stand_in(_imported()) else None


def real_onnxruntime() -> Any:
    if reason := why_no_onnxruntime():
        raise Error(f"{reason}, so there is nothing to compare with")
    return _imported()
