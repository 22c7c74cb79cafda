"""OpenCV's other names for layers that Caffe or a fork has."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, register
from isobrew.frontends.caffe.layers.core.scale import PReLU, collect
from isobrew.frontends.caffe.layers.core.softmax import Softmax
from isobrew.frontends.caffe.layers.forks.ssd.normalize import Normalize
from isobrew.frontends.caffe.layers.forks.ssd.prior_box import PriorBox
from isobrew.ir import primitives
from isobrew.ir.tensor import Tensor
from isobrew.nn.shapes import count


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


def leading(small: Tensor, x: Tensor, axis: int) -> Tensor:
    """An array of any shape, as those axes of x from `axis` on that hold as many numbers."""
    shapes = (x.shape[axis:end] for end in range(axis, x.ndim + 1))
    fitting = [shape for shape in shapes if count(shape) == small.size]
    require(fitting, f"shape {small.shape} does not match the axes of its input {x.shape} from axis {axis} on")
    return primitives.reshape(small, fitting[0])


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
