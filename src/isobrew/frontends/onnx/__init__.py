"""An ONNX file as a graph."""

from . import operators  # noqa: F401
