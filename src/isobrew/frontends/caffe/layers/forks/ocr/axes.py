"""CTPN's Transpose and Reverse."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.forks.ssd.permute import Permute
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.sequences import reverse


@register("Transpose", fork=Fork.CTPN)
class Transpose(Permute):
    """Axis i of the top is axis dim[i] of the bottom."""

    works_in_place = False

    def order(self, shape: Shape) -> list[int]:
        order = list(self.spec.transpose_param.dim)
        require(sorted(order) == list(range(len(shape))), f"dim {order} must name each axis of shape {shape} once")
        return order


@register("Reverse", fork=Fork.CTPN)
class Reverse(DeviceLayer):
    """The bottom, back to front along `axis`."""

    works_in_place, sign = False, "kept"

    def axes(self, shape: Shape) -> list[int]:
        axis = self.spec.reverse_param.axis
        require(0 <= axis < len(shape), f"axis {axis} is out of range for shape {shape}")
        return [axis]

    def _reversed(self, x: Tensor) -> Tensor:
        return primitives.copy(reverse(x, self.axes(x.shape)))

    def forward(self, call: Call) -> Sequence[Tensor]:
        return [self._reversed(call.bottoms[0])]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [self._reversed(top_diffs[0])]
