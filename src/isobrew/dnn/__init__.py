"""cv2.dnn's interface to Caffe models, on isobrew's engine. It needs no OpenCV, and changes none until `install`."""

from typing import Any

from .blobs import blobFromImage, blobFromImages
from .custom_layers import registerLayer, unregisterLayer
from .layer import Layer
from .models import ClassificationModel, DetectionModel, KeypointsModel, Model, SegmentationModel
from .net import Net
from .opencv import installed_opencv as _installed_opencv
from .patching import install
from .reading import readNet, readNetFromCaffe
from .targets import CONSTANTS as _CONSTANTS

__all__ = [
    "ClassificationModel",
    "DetectionModel",
    "KeypointsModel",
    "Layer",
    "Model",
    "Net",
    "SegmentationModel",
    "blobFromImage",
    "blobFromImages",
    "install",
    "readNet",
    "readNetFromCaffe",
    "registerLayer",
    "unregisterLayer",
]


def __getattr__(name: str) -> Any:
    """Any other name is cv2.dnn's, so that `from isobrew import dnn` can stand for `from cv2 import dnn`."""
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if not name.startswith("_") and (cv2 := _installed_opencv()) and hasattr(cv2.dnn, name):
        return getattr(cv2.dnn, name)
    raise AttributeError(f"neither isobrew.dnn nor an installed OpenCV's cv2.dnn has {name!r}")
