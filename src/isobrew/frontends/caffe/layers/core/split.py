"""The Split layer."""

from collections.abc import Sequence

from isobrew.frontends.caffe.layers.base import MANY, Call, DeviceLayer
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.tensor import Tensor


@register("Split")
class Split(DeviceLayer):
    """One blob under several names, so that each reader has a gradient of its own."""

    top_count, shares, works_in_place = (1, MANY), "data", False
    keeps_positions = True

    def forward(self, call: Call) -> Sequence[Tensor]:
        return call.bottoms * len(self.spec.top)

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [primitives.add(*top_diffs)]
