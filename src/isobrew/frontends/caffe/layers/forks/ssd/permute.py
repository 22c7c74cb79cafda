"""SSD's Permute."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.tensor import Shape, Tensor


@register("Permute", fork=Fork.SSD)
class Permute(DeviceLayer):
    """Axis i of the top is axis order[i] of the bottom. Axes left out come last."""

    sign = "kept"

    def order(self, shape: Shape) -> list[int]:
        order = list(self.spec.permute_param.order)
        require(len(set(order)) == len(order), f"order {order} repeats an axis")
        require(all(axis < len(shape) for axis in order), f"order {order} is out of range for shape {shape}")
        return order + [axis for axis in range(len(shape)) if axis not in order]

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,) = call.bottoms
        return [x.transpose(*self.order(x.shape))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        order = self.order(call.bottoms[0].shape)
        return [top_diffs[0].transpose(*map(order.index, range(len(order))))]
