"""FlowNet2's ChannelNorm."""

from collections.abc import Sequence

from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import select, sqrt
from isobrew.ir.tensor import Tensor
from isobrew.nn.shapes import require_images


@register("ChannelNorm", fork=Fork.FLOWNET)
class ChannelNorm(DeviceLayer):
    """y = sqrt(sum(x^2)) over the channels."""

    def forward(self, call: Call) -> Sequence[Tensor]:
        require_images(*call.bottoms)
        return [primitives.map(sqrt, sum_of(lambda x: x * x, call.bottoms[0], axes=[1]))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [primitives.map(lambda x, y, dy: select(y > 0, dy * x / y, 0.0), *call.bottoms, *call.tops, *top_diffs)]
