"""Softmax."""

from collections.abc import Sequence

from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import Array
from isobrew.nn.shapes import axis_of
from isobrew.nn.softmax import log_softmax, log_softmax_gradient, softmax, softmax_gradient


@register("Softmax")
class Softmax(DeviceLayer):
    """y = e^x / sum(e^x) along `axis`, or with OpenCV's log_softmax its logarithm."""

    keeps_positions = True

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        self.classes = bottoms[0][axis_of(bottoms[0], self.spec.softmax_param.axis)]
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), settings = call.bottoms, self.spec.softmax_param
        return [(log_softmax if settings.log_softmax else softmax)(x, axis_of(x.shape, settings.axis))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (y,), (dy,), settings = call.tops, top_diffs, self.spec.softmax_param
        gradient = log_softmax_gradient if settings.log_softmax else softmax_gradient
        return [gradient(y, dy, axis_of(y.shape, settings.axis))]

    def may_be_negative(self, reads_signed: bool, parameters: Sequence[Array]) -> bool:
        return bool(self.spec.softmax_param.log_softmax)
