"""SSD's Normalize."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.normalization import l2_normalize, l2_normalize_gradients


@register("Normalize", fork=Fork.SSD)
class Normalize(DeviceLayer):
    """y = scale * x / sqrt(sum(x^2) + eps), the sum being over each sample or over the channels at each position."""

    keeps_positions = True

    @classmethod
    def claims(cls, spec: Message) -> bool:
        return bool(spec.HasField("norm_param") or spec.param or spec.blobs)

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
        y, call.saved["factor"] = l2_normalize(x, scale, self._axes(x), self.settings.eps)
        return [y]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), (scale,) = call.bottoms, call.params
        return l2_normalize_gradients(x, scale, self._axes(x), call.saved["factor"], top_diffs[0])
