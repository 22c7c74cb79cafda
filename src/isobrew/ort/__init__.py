"""ONNX Runtime's interface, on isobrew's engine. It needs no ONNX Runtime, and changes none until `install`."""

from .interface import *  # noqa: F403
from .interface import __all__ as _names
from .interface import __version__ as __version__
from .patching import install

__all__ = [*_names, "install"]
