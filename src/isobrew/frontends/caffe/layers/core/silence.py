"""The Silence layer."""

from collections.abc import Sequence

from isobrew.frontends.caffe.layers.base import MANY, Call, DeviceLayer
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.tensor import Tensor


@register("Silence")
class Silence(DeviceLayer):
    """Keeps blobs from counting as the net's outputs."""

    bottom_count, top_count = (1, MANY), (0, 0)

    def forward(self, call: Call) -> Sequence[Tensor]:
        return ()

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [primitives.full(x.shape, 0.0) for x in call.bottoms]
