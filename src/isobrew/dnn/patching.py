"""`install`: puts this door's names into the user's cv2."""

from typing import Any

from . import custom_layers, models, reading
from .net import Net
from .opencv import replaced, required_opencv
from .targets import CONSTANTS

MODELS = "Model", "ClassificationModel", "DetectionModel", "KeypointsModel", "SegmentationModel"


class _AlsoOurs(type):
    """For a subclass of OpenCV's Net that `isinstance` takes for either kind of net."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, (Net, replaced["Net"]))


def install() -> None:
    """From here on, cv2.dnn reads Caffe's files with isobrew, in this process. Everything else stays OpenCV's."""
    cv2 = required_opencv("isobrew.dnn.install")
    if replaced:
        return
    classes = {name: getattr(models, name) for name in MODELS} | {"Net": _AlsoOurs("Net", (cv2.dnn.Net,), {})}
    for name, ours in (classes | {"readNet": reading.readNet, "readNetFromCaffe": reading.readNetFromCaffe}).items():
        replaced[name] = getattr(cv2.dnn, name, None)
        setattr(cv2.dnn, name, ours)
    for name, ours in classes.items():
        setattr(cv2, f"dnn_{name}", ours)
    for name, number in CONSTANTS.items():  # scripts list back ends that OpenCV 5 has dropped
        vars(cv2.dnn).setdefault(name, number)
    register, unregister = cv2.dnn_registerLayer, cv2.dnn_unregisterLayer

    def dnn_registerLayer(*arguments: Any, **named: Any) -> None:
        register(*arguments, **named)
        custom_layers.registerLayer(*arguments, *(named[key] for key in ("type", "class") if key in named))

    def dnn_unregisterLayer(type: str) -> None:
        unregister(type)
        custom_layers.unregisterLayer(type)

    cv2.dnn_registerLayer, cv2.dnn_unregisterLayer = dnn_registerLayer, dnn_unregisterLayer
