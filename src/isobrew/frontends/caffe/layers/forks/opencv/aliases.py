"""OpenCV's other names for layers that Caffe or a fork has."""

from collections.abc import Sequence

from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, register
from isobrew.frontends.caffe.layers.core.scale import PReLU
from isobrew.frontends.caffe.layers.core.softmax import Softmax
from isobrew.frontends.caffe.layers.forks.ssd.normalize import Normalize
from isobrew.frontends.caffe.layers.forks.ssd.prior_box import PriorBox
from isobrew.ir import primitives
from isobrew.ir.tensor import Tensor
from isobrew.nn.broadcasting import collect, leading


@register("ChannelsPReLU")
class ChannelsPReLU(PReLU):
    """PReLU."""


@register("NormalizeBBox")
class NormalizeBBox(Normalize):
    """Normalize."""


@register("SoftMax")
class SoftMax(Softmax):
    """Softmax."""


@register("PriorBoxClustered")
class PriorBoxClustered(PriorBox):
    """PriorBox, with OpenCV's defaults."""

    is_opencv = True


@register("Shift")
class Shift(DeviceLayer):
    """y = x + the second bottom, which spans the first axes of x: Bias from axis 0."""

    bottom_count = (2, 2)

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, shift = call.bottoms
        return [primitives.add(x, leading(shift, x, 0).broadcast(x.shape, 0))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x, shift), (dy,) = call.bottoms, top_diffs
        (summed,) = collect(lambda dy: [dy], dy, like=leading(shift, x, 0), axis=0)
        return [dy, primitives.reshape(summed, shift.shape)]
