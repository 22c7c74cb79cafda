"""Caffe, installable with pip, giving the same bits on every machine.

The names below, `isobrew.dnn`, `isobrew.ort`, `isobrew.backend`, `isobrew.extend`, the `caffe` package and the commands
are the public interface. Other submodules are not.
"""

import importlib
from types import ModuleType

from .errors import DeviceError, Error, InputError, ModelError, ModelWarning
from .model import Model, load
from .version import __version__ as __version__

__all__ = ["DeviceError", "Error", "InputError", "Model", "ModelError", "ModelWarning", "load"]


def __getattr__(name: str) -> ModuleType:
    """The doors need no import of their own, as `cv2.dnn` needs none."""
    if name not in ("dnn", "ort"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
