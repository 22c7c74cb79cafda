"""Layers that only route blobs: Split, Silence and Parameter."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import MANY, Call, DeviceLayer, Parameter, register
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape, Tensor


@register("Split")
class Split(DeviceLayer):
    """One blob under several names, so that each reader has a gradient of its own."""

    top_count, shares, works_in_place = (1, MANY), "data", False

    def forward(self, call: Call) -> Sequence[Tensor]:
        return call.bottoms * len(self.spec.top)

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [primitives.add(*top_diffs)]


@register("Silence")
class Silence(DeviceLayer):
    """Keeps blobs from counting as the net's outputs."""

    bottom_count, top_count = (1, MANY), (0, 0)

    def forward(self, call: Call) -> Sequence[Tensor]:
        return ()

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [primitives.full(x.shape, 0.0) for x in call.bottoms]


@register("Parameter")
class ParameterLayer(DeviceLayer):
    """A learned array as a blob."""

    bottom_count = (0, 0)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        shape = tuple(self.spec.parameter_param.shape.dim)
        require(min(shape, default=0) >= 0, f"shape {shape} has a negative dim")
        return [Parameter(shape)]

    def forward(self, call: Call) -> Sequence[Tensor]:
        return call.params

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return top_diffs
