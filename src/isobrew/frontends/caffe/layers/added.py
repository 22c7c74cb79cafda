"""What the layer types that a program or a plugin adds have in common, and which names they may take."""

import importlib
from collections.abc import Iterable, Mapping
from typing import Any

from isobrew.errors import ModelError

from .base import DeviceLayer, Layer
from .registry import LAYER_TYPES, register

# The types of the first release. This list never grows: any other name was free once, so programs may have taken it.
_RESERVED = """
    AbsVal Accuracy AnnotatedData ArgMax Axpy BN BNLL BatchNorm BatchReindex Bias Clip Concat ContrastiveLoss
    Convolution ConvolutionDepthwise Crop CropCenter Data Deconvolution DepthwiseConvolution DetectionEvaluate
    DetectionOutput Dropout DummyData ELU Eltwise Embed EuclideanLoss Exp Filter Flatten HDF5Data HDF5Output HingeLoss
    Im2col ImageData InfogainLoss InnerProduct Input Interp LRN LSTM LSTMUnit Log MVN MemoryData MultiBoxLoss
    MultinomialLogisticLoss NdConvolution NdPooling Normalize PReLU PSROIPooling Parameter Permute Pooling Power
    PriorBox Proposal Python RNN ROIPooling ReLU ReLU6 Reduction Reshape SPP Scale SegAccuracy ShuffleChannel Sigmoid
    SigmoidCrossEntropyLoss Silence Slice SmoothL1Loss Softmax SoftmaxWithLoss Split Swish TanH Threshold Tile Upsample
    WindowData
"""


class ExportsItself(DeviceLayer):
    """An added type that has an ONNX form."""

    def export(self, add_node: Any, bottoms: list[Any], shapes: list[Any], params: list[Any]) -> list[Any]:
        """`add_node(op, count, *inputs, **attributes)` gives a node's outputs. Returns an edge for each top."""
        raise NotImplementedError


def check_name(name: object, decorator: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f'give the layer type a name: @{decorator}("Name")')
    if name in _RESERVED.split():
        raise ValueError(f'isobrew has a layer type "{name}" already: choose another name')


def add_type(name: str, base: type[Layer], module: str, **members: Any) -> None:
    """It takes the place of any other type of that name."""
    register(name, replace=True)(type(name, (base,), {"added_by": module, "has_settings": True, **members}))


def modules_behind(layers: Iterable[Layer]) -> dict[str, str]:
    """For each added type among the layers, the module that added it."""
    return {layer.type: layer.added_by for layer in layers if layer.added_by}


def import_types(modules: Mapping[str, str]) -> None:
    """For a pickle, which may import. Otherwise a built-in type of the same name might stand in unnoticed."""
    for name, module in modules.items():
        problem = f'the model needs the layer type "{name}" from the module {module}'
        if not LAYER_TYPES.get(name, Layer).added_by:
            try:
                importlib.import_module(module)
            except ImportError as error:
                raise ModelError(f"{problem}: {error}") from None
        if not LAYER_TYPES.get(name, Layer).added_by:
            raise ModelError(f"{problem}: define it before the model is used")
