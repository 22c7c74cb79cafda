"""The MVN layer."""

from collections.abc import Sequence

from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.primitives import reshape
from isobrew.ir.tensor import Tensor
from isobrew.nn.normalization import centred, mvn, mvn_gradient


@register("MVN")
class MVN(DeviceLayer):
    """y = (x - mean) / (deviation + eps), over each channel of a sample or, `across_channels`, over all of it.

    As in Caffe, y is padded to four axes (but not in place), and the gradient takes eps to be negligible.
    """

    keeps_positions = True

    @property
    def first_axis(self) -> int:
        return 1 if self.spec.mvn_param.across_channels else 2

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), settings = call.bottoms, self.spec.mvn_param
        x = x if self.spec.top == self.spec.bottom else reshape(x, x.shape + (1,) * (4 - x.ndim))
        if not settings.normalize_variance:
            return [centred(x, self.first_axis)]
        y, call.saved["divisor"] = mvn(x, self.first_axis, settings.eps)
        return [y]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (y,), (dy,), divisor = call.tops, top_diffs, call.saved.get("divisor")
        dx = mvn_gradient(y, dy, self.first_axis, divisor) if divisor else centred(dy, self.first_axis)
        return [reshape(dx, call.bottoms[0].shape)]
