"""Local response normalization."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.lrn import LocalResponse


@register("LRN")
class LRN(DeviceLayer):
    """y = x / (k + alpha * mean(x^2))^beta, the mean being over neighbouring channels or pixels, zeros beyond."""

    keeps_positions = True
    sign = "kept"

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.lrn_param
        size, across = settings.local_size, settings.norm_region == pb.LRNParameter.ACROSS_CHANNELS
        require(size % 2, f"local_size must be odd, but is {size}")
        axes, k = ((1,), settings.k) if across else ((2, 3), 1.0)  # Caffe ignores k within a channel
        alpha = settings.alpha if settings.norm_by_size else settings.alpha * size ** len(axes)
        self.response = LocalResponse(
            size, axes, alpha, settings.beta, settings.bias if settings.HasField("bias") else k
        )
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        y, call.saved["energy"] = self.response.normalize(call.bottoms[0])
        return [y]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [self.response.gradient(call.bottoms[0], call.saved["energy"], top_diffs[0])]
