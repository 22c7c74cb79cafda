"""The settings of DeepLab's first release, rewritten as those that Caffe and later forks have for them."""

from isobrew.errors import require

from .schema import Message


def upgrade_deeplab_layer(layer: Message) -> None:
    _upgrade_holes(layer.convolution_param)
    if layer.HasField("softmaxloss_param"):
        _upgrade_loss(layer)
    if layer.type == "Padding" and layer.HasField("padding_param"):
        before, after = layer.padding_param.pad_beg, layer.padding_param.pad_end
        require(max(before, after) <= 0, "DeepLab's Padding is supported only with negative pads, which crop")
        layer.type = "Interp"
        layer.interp_param.zoom_factor, layer.interp_param.pad_beg, layer.interp_param.pad_end = 1, before, after
        layer.ClearField("padding_param")


def _upgrade_holes(settings: Message) -> None:
    given = [name for name in ("hole", "hole_h", "hole_w") if settings.HasField(name)]
    require(given in ([], ["hole"], ["hole_h", "hole_w"]), "give either hole or both hole_h and hole_w")
    require(not (given and settings.dilation), "give either dilation or its older name hole, not both")
    for name in given:
        settings.dilation.append(getattr(settings, name))
        settings.ClearField(name)


def _upgrade_loss(layer: Message) -> None:
    settings = layer.softmaxloss_param
    require(not settings.HasField("weight_source"), "weight_source in softmaxloss_param is not supported")
    ignored = {*settings.ignore_label, *[layer.loss_param.ignore_label] * layer.loss_param.HasField("ignore_label")}
    require(len(ignored) <= 1, "a loss can have only one ignore_label")
    if ignored:
        layer.loss_param.ignore_label = ignored.pop()
    layer.ClearField("softmaxloss_param")
