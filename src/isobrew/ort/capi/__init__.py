"""Where ONNX Runtime keeps its exceptions."""

from . import onnxruntime_pybind11_state as onnxruntime_pybind11_state
