"""Loads a session's model, and gives each failure the class that it has in ONNX Runtime."""

import importlib.util
import os
from typing import TYPE_CHECKING

from isobrew.devices import open_device
from isobrew.errors import DeviceError, Error, ModelError, explaining_memory, passing_timeouts
from isobrew.extras import needs
from isobrew.files import StrPath
from isobrew.ir.arithmetic import Arithmetic
from isobrew.ir.float_mode import default_float_mode

from .capi import onnxruntime_pybind11_state as errors

if TYPE_CHECKING:
    from isobrew.frontends.onnx.graph import OnnxGraph

# The front end raises one class, so its words tell the causes apart.
CAUSES = {"does not support": errors.NotImplemented, "an ONNX model": errors.InvalidProtobuf}


def open_graph(source: StrPath | bytes, device: str, threads: int | None, arithmetic: Arithmetic) -> "OnnxGraph":
    if not importlib.util.find_spec("onnx"):
        raise Error(needs("isobrew.ort", "onnx"))
    from isobrew.frontends.onnx.graph import OnnxGraph

    if not isinstance(source, bytes) and not os.path.exists(source):
        raise errors.NoSuchFile(f"{os.fspath(source)}: no such file")
    try:
        with passing_timeouts(), explaining_memory(), default_float_mode():
            return OnnxGraph.read(source, open_device(device, threads), arithmetic)
    except DeviceError as error:
        raise errors.EPFail(str(error)) from None
    except ModelError as error:
        kind = next((kind for words, kind in CAUSES.items() if words in str(error)), errors.InvalidGraph)
        raise kind(str(error)) from None
