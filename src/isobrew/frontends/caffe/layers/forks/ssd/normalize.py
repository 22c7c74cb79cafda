"""SSD's Normalize."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter, register
from isobrew.frontends.caffe.layers.core.scale import collect, spread
from isobrew.ir import primitives
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import fma, sqrt
from isobrew.ir.tensor import Shape, Tensor


@register("Normalize")
class Normalize(DeviceLayer):
    """y = scale * x / sqrt(sum(x^2) + eps), the sum being over each sample or over the channels at each position."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.norm_param
        require(len(bottoms[0]) >= 2, f"its input has shape {bottoms[0]}, but must have at least 2 axes")
        shape = () if settings.channel_shared else bottoms[0][1:2]
        return [Parameter(shape, settings.scale_filler if settings.HasField("scale_filler") else 1.0)]

    def _axes(self, x: Tensor) -> range:
        require(x.ndim >= 2, f"its input has shape {x.shape}, but must have at least 2 axes")
        return range(1, x.ndim if self.settings.across_spatial else 2)

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), (scale,) = call.bottoms, call.params
        squares = sum_of(lambda x: x * x, x, axes=self._axes(x))
        factor = call.saved["factor"] = primitives.map(lambda total: 1 / sqrt(total + self.settings.eps), squares)
        return [primitives.map(lambda x, factor, scale: x * factor * scale, x, factor, spread(scale, x.shape, 1))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), (dy,), factor = call.bottoms, top_diffs, call.saved["factor"]
        operands = x, factor, dy, spread(call.params[0], x.shape, 1)
        along = sum_of(lambda x, f, dy, scale: x * f * (dy * scale), *operands, axes=self._axes(x))
        dx = primitives.map(lambda x, f, dy, scale, along: fma(-x * f, along, dy * scale) * f, *operands, along)
        return [dx, *collect(lambda x, f, dy: [x * f * dy], x, factor, dy, like=call.params[0], axis=1)]
