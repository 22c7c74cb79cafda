"""The names that stand for those of `onnxruntime`."""

from typing import Any

from isobrew.version import __version__ as _isobrew_version

from . import capi
from .binding import IOBinding
from .descriptions import ModelMetadata, NodeArg
from .options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from .providers import get_all_providers, get_available_providers, get_device
from .session import InferenceSession
from .values import OrtValue

__version__ = "1.32.0"  # of the interface, since libraries compare it with what they need
__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"isobrew {_isobrew_version}, with the interface of ONNX Runtime {__version__}"


def set_seed(seed: int) -> None:
    """Without effect: a random operator's numbers follow from the model alone."""


def _nothing(*arguments: Any, **named: Any) -> None:
    """isobrew keeps no log, sends no telemetry, and loads its own libraries."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _nothing
set_default_logger_severity = set_default_logger_verbosity = _nothing
