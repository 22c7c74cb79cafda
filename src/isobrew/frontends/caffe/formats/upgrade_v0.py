"""Layers in the format of 2013 (V0), rewritten in that of 2014 (V1)."""

import warnings
from collections.abc import Callable

from isobrew.errors import ModelError, ModelWarning

from .schema import Message, pb

_FILLED = {"num_output": "num_output", "biasterm": "bias_term", "weight_filler": "weight_filler"}
_FILLED |= {"bias_filler": "bias_filler"}
_WINDOWED = {"pad": "pad", "kernelsize": "kernel_size", "stride": "stride"}
_BATCHED = {"source": "source", "batchsize": "batch_size"}
_IMAGES = {"rand_skip": "rand_skip", "shuffle_images": "shuffle", "new_height": "new_height", "new_width": "new_width"}
_DETECTION = {
    f"det_{name}": name for name in ("fg_threshold", "bg_threshold", "fg_fraction", "context_pad", "crop_mode")
}
_TRANSFORM = {"scale": "scale", "meanfile": "mean_file", "cropsize": "crop_size", "mirror": "mirror"}
_UNCHANGED = ("name", "blobs", "blobs_lr", "weight_decay")

# V0 type: the V1 field that takes its settings, and what each setting is called there.
_SETTINGS = {
    "concat": ("concat_param", {"concat_dim": "concat_dim"}),
    "conv": ("convolution_param", _FILLED | _WINDOWED | {"group": "group"}),
    "data": ("data_param", _BATCHED | {"rand_skip": "rand_skip"}),
    "dropout": ("dropout_param", {"dropout_ratio": "dropout_ratio"}),
    "hdf5_data": ("hdf5_data_param", _BATCHED),
    "images": ("image_data_param", _BATCHED | _IMAGES),
    "infogain_loss": ("infogain_loss_param", {"source": "source"}),
    "innerproduct": ("inner_product_param", _FILLED),
    "lrn": ("lrn_param", {name: name for name in ("local_size", "alpha", "beta", "k")}),
    "pool": ("pooling_param", _WINDOWED | {"pool": "pool"}),
    "window_data": ("window_data_param", _BATCHED | _DETECTION),
}

_SAME_IN_CAPITALS = """
    accuracy bnll concat data dropout euclidean_loss flatten hdf5_data hdf5_output im2col infogain_loss lrn
    multinomial_logistic_loss relu sigmoid softmax softmax_loss split tanh window_data
"""
_TYPES = {name: name.upper() for name in _SAME_IN_CAPITALS.split()}
_TYPES |= {"conv": "CONVOLUTION", "images": "IMAGE_DATA", "innerproduct": "INNER_PRODUCT", "pool": "POOLING"}


def upgrade_v0_layers(net: Message, locate: Callable[[int], str]) -> list[int]:
    """Upgrade `net.layers` in place, folding padding layers into their readers. Returns the indices of those kept."""
    kept: dict[int, Message] = {}
    paddings: dict[str, Message] = {}  # by top
    for index, layer in enumerate(net.layers):
        where = f'{locate(index)}: layer "{layer.layer.name or layer.name}"'
        if not layer.HasField("layer"):
            raise ModelError(f"{where}: the net mixes the formats of 2013 (V0) and 2014 (V1)")
        if padding := next((paddings[bottom] for bottom in layer.bottom if bottom in paddings), None):
            if layer.layer.type not in ("conv", "pool") or len(layer.bottom) != 1:
                raise ModelError(f"{where}: only a conv or pool layer with one bottom can read a padding layer")
            layer.layer.pad = padding.layer.pad
            layer.bottom[0] = padding.bottom[0]
        for top in layer.top:
            paddings.pop(top, None)
        if layer.layer.type != "padding":
            kept[index] = _upgrade_layer(layer, where)
        elif len(layer.bottom) == len(layer.top) == 1:
            paddings[layer.top[0]] = layer
        else:
            raise ModelError(f"{where}: a padding layer needs one bottom and one top")
    net.ClearField("layers")
    net.layers.extend(kept.values())
    return list(kept)


def _upgrade_layer(layer: Message, where: str) -> Message:
    kind = layer.layer.type
    if kind not in _TYPES:
        raise ModelError(f'{where}: unknown V0 layer type "{kind}"')
    new = pb.V1LayerParameter(type=_TYPES[kind], bottom=layer.bottom, top=layer.top)
    settings, names = _SETTINGS.get(kind, ("", {}))
    for field, value in layer.layer.ListFields():
        name = field.name
        if name in _UNCHANGED or (name, kind) == ("hdf5_output_param", "hdf5_output"):
            new.MergeFrom(pb.V1LayerParameter(**{name: value}))
        elif name in _TRANSFORM:
            setattr(new.transform_param, _TRANSFORM[name], value)
        elif name in names:
            per_axis = kind == "conv" and name in _WINDOWED
            new.MergeFrom(pb.V1LayerParameter(**{settings: {names[name]: [value] if per_axis else value}}))
        elif name != "type":
            warnings.warn(f'{where}: a {kind} layer ignores "{name}"', ModelWarning, stacklevel=2)
    return new
