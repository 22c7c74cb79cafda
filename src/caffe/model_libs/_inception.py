"""Inception v3, under the names of TensorFlow's release."""

from collections.abc import Mapping, Sequence
from typing import Any

from caffe.net_spec import NetSpec

from ._blocks import ConvBNLayer, L, P, Settings, top_of


def InceptionTower(
    net: NetSpec, from_layer: str, tower_name: str, layer_params: Sequence[Mapping[str, Any]], **bn_param: Any
) -> Any:
    """Layers in a row, and the last one's top. Each has a `name`; a Pooling's full name has "pool" in it."""
    for layer in layer_params:
        settings = dict(layer)
        name = f"{tower_name}/{settings.pop('name')}"
        if "pool" in name:
            net[name] = L.Pooling(top_of(net, from_layer), **settings)
        else:
            ConvBNLayer(net, from_layer, name, True, True, use_scale=False, **settings | bn_param)
        from_layer = name
    return net[from_layer]


def _conv(channels: int, height: int = 1, width: int | None = None, stride: int = 1) -> Settings:
    """With a stride of 1 it is padded to keep the size."""
    kernel = [height, width or height]
    pad = [size // 2 if stride == 1 else 0 for size in kernel]
    return {"num_output": channels, "kernel_size": kernel, "pad": pad, "stride": stride}


def _pool(method: int, stride: int = 1) -> Settings:
    return {"pool": method, "kernel_size": 3, "pad": int(stride == 1), "stride": stride}


def _numbered(stem: str, index: int) -> str:
    return f"{stem}_{index}" if index else stem


class _Modules:
    """Adds the modules "mixed", "mixed_1" and so on."""

    def __init__(self, net: NetSpec, source: str, bn_param: Settings) -> None:
        self.net, self.source, self._bn_param, self._count = net, source, bn_param, 0

    @property
    def _name(self) -> str:
        return _numbered("mixed", self._count)

    def tower(self, path: str, *layers: Settings) -> Any:
        pools = [{"name": "pool"} | layer for layer in layers if "pool" in layer]
        convs = [{"name": _numbered("conv", k)} | layer for k, layer in enumerate(layers[len(pools) :])]
        return InceptionTower(self.net, self.source, self._name + path, pools + convs, **self._bn_param)

    def forked_tower(self, path: str, *layers: Settings) -> Any:
        """A tower that ends in a row filter and a column filter, side by side."""
        self.tower(path, *layers)
        trunk, name = f"{self._name}{path}/{_numbered('conv', len(layers) - 1)}", f"{self._name}{path}/mixed"
        ends = {"name": "conv"} | _conv(384, 1, 3), {"name": "conv_1"} | _conv(384, 3, 1)
        self.net[name] = L.Concat(
            *(InceptionTower(self.net, trunk, name, [end], **self._bn_param) for end in ends), axis=1
        )
        return self.net[name]

    def join(self, *towers: Any) -> None:
        self.source, self._count = f"{self._name}/join", self._count + 1
        self.net[self.source] = L.Concat(*towers, axis=1)


def InceptionV3Body(net: NetSpec, from_layer: str, output_pred: bool = False, **bn_param: Any) -> NetSpec:
    """`output_pred` adds the classifier."""
    average, halving, unpadded = _pool(P.Pooling.AVE), _pool(P.Pooling.MAX, 2), {"pad": 0}
    stem = {"conv": _conv(32, 3, stride=2), "conv_1": _conv(32, 3) | unpadded, "conv_2": _conv(64, 3), "pool": halving}
    for name, layer in (stem | {"conv_3": _conv(80), "conv_4": _conv(192, 3) | unpadded, "pool_1": halving}).items():
        if layer is halving:
            net[name] = L.Pooling(net[from_layer], **layer)
        else:
            ConvBNLayer(net, from_layer, name, True, True, use_scale=False, **layer, **bn_param)
        from_layer = name

    modules = _Modules(net, from_layer, bn_param)
    tower, join = modules.tower, modules.join
    for pooled in 32, 64, 64:
        join(
            tower("", _conv(64)),
            tower("/tower", _conv(48), _conv(64, 5)),
            tower("/tower_1", _conv(64), _conv(96, 3), _conv(96, 3)),
            tower("/tower_2", average, _conv(pooled)),
        )
    join(
        tower("", _conv(384, 3, stride=2)),
        tower("/tower", _conv(64), _conv(96, 3), _conv(96, 3, stride=2)),
        tower("", halving),
    )
    for width in 128, 160, 160, 192:
        row, column = _conv(width, 1, 7), _conv(width, 7, 1)
        join(
            tower("", _conv(192)),
            tower("/tower", _conv(width), row, _conv(192, 7, 1)),
            tower("/tower_1", _conv(width), column, row, column, _conv(192, 1, 7)),
            tower("/tower_2", average, _conv(192)),
        )
    join(
        tower("/tower", _conv(192), _conv(320, 3, stride=2)),
        tower("/tower_1", _conv(192), _conv(192, 1, 7), _conv(192, 7, 1), _conv(192, 3, stride=2)),
        tower("", halving),
    )
    for pooling in average, _pool(P.Pooling.MAX):
        join(
            tower("", _conv(320)),
            modules.forked_tower("/tower", _conv(384)),
            modules.forked_tower("/tower_1", _conv(448), _conv(384, 3)),
            tower("/tower_2", pooling, _conv(192)),
        )
    if output_pred:
        net.pool_3 = L.Pooling(net[modules.source], pool=P.Pooling.AVE, kernel_size=8, pad=0, stride=1)
        net.softmax = L.InnerProduct(net.pool_3, num_output=1008)
        net.softmax_prob = L.Softmax(net.softmax)
    return net
