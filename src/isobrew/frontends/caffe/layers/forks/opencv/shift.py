"""OpenCV's Shift."""

from collections.abc import Sequence

from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.tensor import Tensor
from isobrew.nn.broadcasting import collect, leading


@register("Shift", fork=Fork.OPENCV)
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
