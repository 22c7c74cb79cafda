"""Softmax."""

from collections.abc import Sequence

from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, register
from isobrew.ir import primitives
from isobrew.ir.functions import exp, log
from isobrew.ir.reduction import largest, sum_of, total
from isobrew.ir.tensor import Tensor
from isobrew.nn.shapes import axis_of


def softmax(x: Tensor, axis: int) -> Tensor:
    exponentials = primitives.map(lambda x, peak: exp(x - peak), x, largest(x, [axis]))
    return primitives.map(lambda e, whole: e / whole, exponentials, total(exponentials, [axis]))


def log_softmax(x: Tensor, axis: int) -> Tensor:
    lowered = primitives.map(lambda x, peak: x - peak, x, largest(x, [axis]))
    return primitives.map(lambda x, whole: x - log(whole), lowered, sum_of(exp, lowered, axes=[axis]))


@register("Softmax")
class Softmax(DeviceLayer):
    """y = e^x / sum(e^x) along `axis`, or with OpenCV's log_softmax its logarithm."""

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), settings = call.bottoms, self.spec.softmax_param
        return [(log_softmax if settings.log_softmax else softmax)(x, axis_of(x.shape, settings.axis))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (y,), (dy,) = call.tops, top_diffs
        axes = [axis_of(y.shape, self.spec.softmax_param.axis)]
        if self.spec.softmax_param.log_softmax:
            return [primitives.map(lambda y, dy, whole: dy - exp(y) * whole, y, dy, total(dy, axes))]
        expected = sum_of(lambda y, dy: y * dy, y, dy, axes=axes)
        return [primitives.map(lambda y, dy, expected: (dy - expected) * y, y, dy, expected)]
