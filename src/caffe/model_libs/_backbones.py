"""ZFNet, VGG-16 and ResNet."""

from collections.abc import Sequence
from typing import Any

from caffe.net_spec import NetSpec

from ._blocks import ConvBNLayer, L, P, ResBody, Settings, learned, rates, top_of


class _Chain:
    """Adds layers that each read the one before."""

    def __init__(self, net: NetSpec, start: str) -> None:
        self.net, self.top = net, top_of(net, start)

    def add(self, name: str, type_name: str, **settings: Any) -> None:
        self.top = self.net[name] = getattr(L, type_name)(self.top, **settings)

    def convolve(self, name: str, channels: int, kernel_size: int, **window: int) -> None:
        self.add(name, "Convolution", num_output=channels, kernel_size=kernel_size, **window, **learned())

    def rectify(self, number: str | int) -> None:
        self.add(f"relu{number}", "ReLU", in_place=True)

    def pool(self, number: int, kernel_size: int, stride: int, **window: int) -> None:
        self.add(f"pool{number}", "Pooling", pool=P.Pooling.MAX, kernel_size=kernel_size, stride=stride, **window)

    def connect(self, fully_conv: bool, reduced: bool, dropout: bool, window: Settings) -> None:
        """fc6 and fc7. `window` is that of fc6 as a convolution."""
        for number, own in (6, window), (7, {"kernel_size": 1}):
            if fully_conv:
                self.convolve(f"fc{number}", 1024 if reduced else 4096, **own)
            else:
                self.add(f"fc{number}", "InnerProduct", num_output=4096)
            self.rectify(number)
            if dropout:
                self.add(f"drop{number}", "Dropout", dropout_ratio=0.5, in_place=True)

    def freeze(self, names: Sequence[str]) -> NetSpec:
        for name in filter(self.net.__contains__, names):
            self.net[name].fn.params.update(learned(), param=rates((0, 0), (0, 0)))
        return self.net


# By whether it is dilated and whether it is reduced.
_ZF_FC6 = {
    (True, True): {"kernel_size": 3, "pad": 5, "dilation": 5},
    (True, False): {"kernel_size": 6, "pad": 5, "dilation": 2},
    (False, True): {"kernel_size": 3, "pad": 2, "dilation": 2},
    (False, False): {"kernel_size": 6, "pad": 2},
}
_VGG_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # channels and convolutions


def ZFNetBody(
    net: NetSpec, from_layer: str, need_fc: bool = True, fully_conv: bool = False, reduced: bool = False,
    dilated: bool = False, dropout: bool = True, need_fc8: bool = False, freeze_layers: Sequence[str] = [],
) -> NetSpec:  # fmt: skip
    """Zeiler and Fergus's net. `fully_conv` makes convolutions of its fc layers, and `reduced` makes those smaller."""
    chain, norm = _Chain(net, from_layer), {"norm_region": P.LRN.WITHIN_CHANNEL, "engine": P.LRN.CAFFE}
    for number, channels, kernel in (1, 96, 7), (2, 256, 5):
        chain.convolve(f"conv{number}", channels, kernel, pad=kernel // 2, stride=2)
        chain.rectify(number)
        chain.add(f"norm{number}", "LRN", local_size=3, alpha=5e-5, beta=0.75, **norm)
        chain.pool(number, 3, 2, pad=1)
    for number, channels in (3, 384), (4, 384), (5, 256):
        chain.convolve(f"conv{number}", channels, 3, pad=1)
        chain.rectify(number)
    if need_fc:
        chain.pool(5, 3, 1 if dilated else 2, pad=1)
        chain.connect(fully_conv, reduced, dropout, _ZF_FC6[bool(dilated), bool(reduced)])
    if need_fc8:
        if fully_conv:
            chain.convolve("fc8", 1000, 1)
        else:
            chain.add("fc8", "InnerProduct", num_output=1000)
        chain.add("prob", "Softmax")
    return chain.freeze(freeze_layers)


def VGGNetBody(
    net: NetSpec, from_layer: str, need_fc: bool = True, fully_conv: bool = False, reduced: bool = False,
    dilated: bool = False, nopool: bool = False, dropout: bool = True, freeze_layers: Sequence[str] = [],
    dilate_pool4: bool = False,
) -> NetSpec:  # fmt: skip
    """VGG-16. With `dilated`, pool5 keeps the size, and with `dilate_pool4` pool4 does; `nopool` convolves instead."""
    chain, dilation = _Chain(net, from_layer), 2 if dilate_pool4 and not nopool else 1
    for stage, (channels, depth) in enumerate(_VGG_STAGES, 1):
        window = {"pad": dilation, "dilation": dilation} if stage == 5 else {"pad": 1}
        for index in range(1, depth + 1):
            chain.convolve(f"conv{stage}_{index}", channels, 3, **window)
            chain.rectify(f"{stage}_{index}")
        keeps_size = {4: dilation > 1, 5: dilated}.get(stage, False)
        if stage == 5 and not need_fc:
            return chain.freeze(freeze_layers)
        if nopool:
            chain.convolve(f"conv{stage}_{depth + 1}", channels, 3, pad=1, stride=1 if keeps_size else 2)
        elif keeps_size:
            chain.pool(stage, 3, 1, pad=1)
        else:
            chain.pool(stage, 2, 2)
    # Three taps, three apart, span what the original seven do.
    kernel, dilation = 3 if reduced else 7, dilation * (3 if reduced else 1) * (2 if dilated else 1)
    chain.connect(
        fully_conv, reduced, dropout, {"kernel_size": kernel, "pad": kernel // 2 * dilation, "dilation": dilation}
    )
    return chain.freeze(freeze_layers)


def _resnet(net: NetSpec, source: str, depths: tuple[int, int], pools: bool, dilates: bool, bn: Settings) -> NetSpec:
    """`depths` counts the blocks of stages 3 and 4."""
    naming: Settings = {"bn_prefix": "bn_", "bn_postfix": "", "scale_prefix": "scale_", "scale_postfix": ""}
    ConvBNLayer(net, source, "conv1", True, True, 64, 7, 3, 2, **naming, **bn)
    _Chain(net, "conv1").pool(1, 3, 2)
    source, numbered = "pool1", [["a", *(f"b{k}" for k in range(1, depth))] for depth in depths]
    for stage, blocks in enumerate([list("abc"), *numbered, list("abc")], 2):
        width, dilation = 16 << stage, 2 if stage == 5 and dilates else 1
        for block in blocks:
            stride = 2 if block == "a" and stage > 2 and dilation == 1 else 1
            ResBody(net, source, f"{stage}{block}", width, width, 4 * width, stride, block == "a", dilation, **bn)
            source = f"res{stage}{block}"
    if pools:
        net.pool5 = L.Pooling(net[source], pool=P.Pooling.AVE, global_pooling=True)
    return net


def ResNet101Body(
    net: NetSpec, from_layer: str, use_pool5: bool = True, use_dilation_conv5: bool = False, **bn_param: Any
) -> NetSpec:
    return _resnet(net, from_layer, (4, 23), use_pool5, use_dilation_conv5, bn_param)


def ResNet152Body(
    net: NetSpec, from_layer: str, use_pool5: bool = True, use_dilation_conv5: bool = False, **bn_param: Any
) -> NetSpec:
    return _resnet(net, from_layer, (8, 36), use_pool5, use_dilation_conv5, bn_param)
