"""The Tile layer."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.reduction import total
from isobrew.ir.tensor import Shape, Tensor, replaced
from isobrew.nn.shapes import axis_of


@register("Tile")
class Tile(DeviceLayer):
    """Repeats the bottom `tiles` times along `axis`."""

    sign = "kept"

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        self.tiles = self.spec.tile_param.tiles
        require(self.tiles > 0, "tiles must be given and positive")
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,) = call.bottoms
        axis = axis_of(x.shape, self.spec.tile_param.axis)
        shape = replaced(x.shape, axis, self.tiles, x.shape[axis])
        return [primitives.merged(x.arranged(shape, [*range(axis), None, *range(axis, x.ndim)]), axis, 2)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), (dy,) = call.bottoms, top_diffs
        axis = axis_of(x.shape, self.spec.tile_param.axis)
        return [total(dy.split(axis, self.tiles, x.shape[axis]), [axis]).at(axis, 0)]
