"""Opens a model of either format as a graph."""

import importlib.util
import os
import sys
from typing import TYPE_CHECKING

from isobrew.devices.base import Device
from isobrew.errors import Error, ModelError, explaining_memory, passing_timeouts
from isobrew.extras import needs
from isobrew.files import StrPath, open_model_file
from isobrew.identify import HEAD_SIZE, Kind, identify
from isobrew.ir.arithmetic import choose_arithmetic
from isobrew.ir.float_mode import default_float_mode

from .graph import Graph

if TYPE_CHECKING:
    from .onnx.file import Source


def is_onnx(model: "Source") -> bool:
    """By its suffix, or else by how it starts. A model in memory can be nothing else."""
    if not isinstance(model, str | os.PathLike):
        protos = [sys.modules["onnx"].ModelProto] if "onnx" in sys.modules else []
        if not isinstance(model, (bytes, bytearray, memoryview, *protos)):
            raise ModelError(
                f"a model is a path, or an ONNX model as bytes or a ModelProto, not {type(model).__name__}"
            )
        return True
    if os.fspath(model).lower().endswith(".onnx"):
        return True
    if not os.path.isfile(model):  # a pipe can be read only once
        return False
    with open_model_file(model) as file:
        return identify(file.read(HEAD_SIZE)) is Kind.ONNX


@passing_timeouts()
@explaining_memory()
@default_float_mode()  # settings are rounded as they are parsed
def open_net(
    model: "Source",
    weights: StrPath | None,
    device: Device,
    *,
    allow_python: bool = False,
    arithmetic: str | None = None,
) -> Graph:
    """A prototxt in the TEST phase, or an .onnx file, as a graph on that device."""
    chosen = choose_arithmetic(arithmetic)
    if is_onnx(model):
        if weights is not None:
            name = os.fspath(model) if isinstance(model, str | os.PathLike) else "an ONNX model"
            raise ModelError(f"{name} holds its own weights, so {os.fspath(weights)} cannot be used")
        if not importlib.util.find_spec("onnx"):
            raise Error(needs("an .onnx file", "onnx"))
        from .onnx.graph import OnnxGraph

        return OnnxGraph.read(model, device, chosen)
    assert isinstance(model, str | os.PathLike)
    from .caffe.net.opening import open_for_inference  # a hundred modules that ONNX has no use for

    return open_for_inference(model, weights, device, chosen, allow_python)
