"""The PReLU layer."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.scalar import select
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.broadcasting import collect, spread


@register("PReLU")
class PReLU(DeviceLayer):
    """y = x if x > 0, else slope * x, with a learned slope for each channel or one for all."""

    is_pointwise = keeps_positions = True

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.prelu_param
        require(len(bottoms[0]) >= 2, f"its input has shape {bottoms[0]}, but must have at least 2 axes")
        shape = () if settings.channel_shared else bottoms[0][1:2]
        return [Parameter(shape, settings.filler if settings.HasField("filler") else 0.25)]

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), (slope,) = call.bottoms, call.params
        return [primitives.map(lambda x, slope: select(x > 0, x, x * slope), x, spread(slope, x.shape, 1))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), (slope,), (dy,) = call.bottoms, call.params, top_diffs
        dx = primitives.map(lambda x, dy, slope: select(x > 0, dy, dy * slope), x, dy, spread(slope, x.shape, 1))
        return [dx, *collect(lambda x, dy: [select(x > 0, 0.0, dy * x)], x, dy, like=slope, axis=1)]
