"""OpenCV's reading of a layer: its defaults, and the settings that it takes from the weights rather than the file.

Where OpenCV ignores what a file does say, the file counts.
"""

import contextlib
from collections.abc import Sequence

import numpy as np
from google.protobuf import text_format

from isobrew.errors import ModelError, require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES, layer_class
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array

from .layer import LayerRecord

ALIASES = {"NormalizeBBox": "Normalize", "ChannelsPReLU": "PReLU"}
DEFAULTS: dict[str, tuple[str, dict[str, float]]] = {
    "DetectionOutput": ("detection_output_param", {"group_by_classes": False, "confidence_threshold": 0}),
    "LRN": ("lrn_param", {"alpha": 1e-4}),
}
# OpenCV acts on these, for the sake of its other importers, so passing over one would give another answer.
UNSUPPORTED_FIELDS = """
    begin end end_axis global_pooling_d global_pooling_h global_pooling_w has_bias has_weight is_matmul kernel_d mode
    num_split output_channels_mode p padding padding_value repeats size start_axis steps transA transB zoom_factor_x
    zoom_factor_y
"""


def engine_spec(layer: LayerRecord) -> Message:
    """A LayerParameter that makes the engine compute what the layer means to OpenCV."""
    spec = pb.LayerParameter(name=layer.name, type=layer.spec.type, bottom=layer.bottoms, top=layer.tops)
    _refuse_unsupported(layer)
    for field, value in layer.spec.ListFields():
        if field.name.endswith("_param") or field.name == "setting":
            getattr(spec, field.name).MergeFrom(value)
    if layer_class(spec.type).added_by:  # OpenCV's habits are for the built-in types
        return spec
    for name, text in layer.unknown_fields.items():
        _adopt(spec, name, text)
    spec.param.extend(pb.ParamSpec() for _ in layer.weights if spec.type == "BN")  # their number tells the fork
    if layer.is_part:
        spec.type, spec.scale_param.axis, spec.mvn_param.eps = layer.type, 0, spec.batch_norm_param.eps
    spec.type = ALIASES.get(spec.type, spec.type)
    if spec.type in DEFAULTS:
        block, defaults = DEFAULTS[spec.type]
        for name, value in defaults.items():
            if not getattr(spec, block).HasField(name):
                setattr(getattr(spec, block), name, value)
    if spec.type == "DetectionOutput" and spec.detection_output_param.nms_param.top_k <= 0:
        spec.detection_output_param.nms_param.ClearField("top_k")
    _follow_weights(spec, layer.weights)
    if f"opencv::{spec.type}" in LAYER_TYPES:
        spec.type = f"opencv::{spec.type}"
    return spec


def _refuse_unsupported(layer: LayerRecord) -> None:
    type_name, advice = layer.spec.type, "a script adds a type with isobrew.dnn.registerLayer"
    require(type_name != "Python", f"OpenCV runs no Python layer of Caffe's; {advice}")
    try:
        reads_files = layer_class(type_name).bottom_count[1] == 0 and "Data" in type_name
    except ModelError as error:
        raise ModelError(f"{error} ({advice}, or cv2.dnn_registerLayer after isobrew.dnn.install)") from None
    require(not reads_files, f"a {type_name} layer is for training: use the net's deploy definition")
    for name in layer.unknown_fields:
        require(name not in UNSUPPORTED_FIELDS.split(), f'isobrew does not have OpenCV\'s setting "{name}"')


def _adopt(spec: Message, name: str, text: str) -> None:
    """OpenCV takes a setting from a block of any name. A layer reads only its own, so all with that field get it."""
    for block in spec.DESCRIPTOR.fields:
        if block.name.endswith("_param") and name in block.message_type.fields_by_name:
            settings = getattr(spec, block.name)
            if name not in (field.name for field, _ in settings.ListFields()):
                with contextlib.suppress(text_format.ParseError):  # in that block the name means something else
                    text_format.Merge(f"{name}: {text}", settings)


def _follow_weights(spec: Message, weights: Sequence[Array]) -> None:
    if not weights:
        return
    if "onvolution" in spec.type:
        spec.convolution_param.bias_term = len(weights) > 1
    elif spec.type == "PReLU":
        spec.prelu_param.channel_shared = weights[0].size == 1
    elif spec.type == "Normalize":
        spec.norm_param.channel_shared = weights[0].size == 1


def engine_weights(layer: LayerRecord, shapes: Sequence[Shape]) -> list[Array]:
    """The layer's weights in the shapes of the engine's parameters, with those that OpenCV does without made up."""
    weights = list(layer.weights)
    if ALIASES.get(layer.type, layer.type) == "Normalize" and shapes and not weights:
        return [np.ones(shapes[0])]
    if layer.type == "BatchNorm" and len(weights) == 2:
        weights.append(np.ones(1))
    if layer.type == "Scale" and len(weights) == 1 and len(shapes) == 2:  # with bias_term, one blob is the bias
        weights.insert(0, np.ones(shapes[0]))
    require(weights or not shapes, "it has no weights: give a caffemodel that holds them, or set its blobs")
    require(len(weights) == len(shapes), f"it takes {len(shapes)} blob(s) of weights, but has {len(weights)}")
    for index, (array, shape) in enumerate(zip(weights, shapes, strict=True)):
        require(_fits(array, shape), f"its blob {index} has shape {array.shape}, but the input calls for {shape}")
    return [array.reshape(shape) for array, shape in zip(weights, shapes, strict=True)]


def _fits(array: Array, shape: Shape) -> bool:
    """Axes of length 1 do not count, and a matrix may come with its rows folded into several axes."""
    is_folded = len(shape) == 2 and array.shape[:1] == shape[:1] and array.size == shape[0] * shape[1]
    return is_folded or [n for n in array.shape if n != 1] == [n for n in shape if n != 1]
