"""happynear's ChannelScale."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.primitives import full, reshape
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import Scalar, maximum, minimum, select
from isobrew.ir.tensor import Shape, Tensor, replaced
from isobrew.nn.losses import grand_total, known_count, mean_over
from isobrew.nn.shapes import count

UNSET = -1.0  # the global scale before the first pass in TRAIN
DECAY = 0.99


@register("ChannelScale", fork=Fork.HAPPYNEAR)
class ChannelScale(DeviceLayer):
    """y = x * s, with one s for all the channels at each position of each sample.

    With `global_scale`, a moving average of |s| takes the place of s, though not in the gradients. It is the layer's
    parameter and second top.
    """

    bottom_count, top_count, keeps_positions = (2, 2), (1, 2), True

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.channel_scale_param
        require(settings.global_scale or len(self.spec.top) == 1, "a second top needs global_scale")
        return [Parameter((1,), UNSET, learns=False)] * settings.global_scale

    def _moved(self, average: Scalar, mean: Scalar) -> Scalar:
        moved = select(average < 0, mean, average * DECAY + mean * (1 - DECAY))
        return maximum(minimum(moved, self.settings.max_global_scale), self.settings.min_global_scale)

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, given = call.bottoms
        shape = replaced(x.shape, 1, 1)
        require(
            x.ndim >= 2 and given.shape[:1] == shape[:1] and given.size == count(shape),
            f"an input of shape {x.shape} needs a scale for each sample and position, not shape {given.shape}",
        )
        scale = call.saved["scale"] = reshape(given, shape)
        if not self.settings.do_forward:
            return [x, full((1,), 0.0)]
        if self.settings.global_scale:
            mean = mean_over(grand_total(abs, scale), known_count(scale.size))
            scale = call.move(0, self._moved, mean) if self.is_training else call.params[0]
        return [primitives.map(Scalar.__mul__, x, scale), scale]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x, given), dy, settings = call.bottoms, top_diffs[0], self.settings
        dx = primitives.map(Scalar.__mul__, dy, call.saved["scale"]) if settings.do_backward_feature else dy
        if not settings.do_backward_scale:
            return [dx, full(given.shape, 0.0)]
        return [dx, reshape(sum_of(Scalar.__mul__, dy, x, axes=[1]), given.shape)]
