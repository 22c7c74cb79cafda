"""The Crop layer."""

from collections.abc import Mapping, Sequence
from typing import Any

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.coordinates import CoordinateMap, crop_geometry
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.shapes import axis_of


class Cutout(DeviceLayer):
    """A box out of the first bottom."""

    sign = "kept"

    def box(self, *bottoms: Shape) -> tuple[Shape, Shape]:
        """Its origin and shape."""
        raise NotImplementedError

    def forward(self, call: Call) -> Sequence[Tensor]:
        return [call.bottoms[0].crop(*self.box(*(x.shape for x in call.bottoms)))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        origin, _ = self.box(*(x.shape for x in call.bottoms))
        return [primitives.copy(primitives.pad(top_diffs[0], origin, call.bottoms[0].shape))]


@register("Crop")
class Crop(Cutout):
    """Cuts the first bottom to the second's shape, from `axis` on, starting at `offset`."""

    bottom_count = (2, 2)

    def box(self, *bottoms: Shape) -> tuple[Shape, Shape]:
        (shape, wanted), settings = bottoms, self.spec.crop_param
        require(len(shape) == len(wanted), f"its bottoms of shapes {shape} and {wanted} need the same number of axes")
        axis, offsets = axis_of(shape, settings.axis), tuple(settings.offset) or (0,)
        cropped = len(shape) - axis
        require(len(offsets) in (1, cropped), f"offset has {len(offsets)} values for {cropped} axes")
        return (0,) * axis + offsets * (cropped // len(offsets)), shape[:axis] + wanted[axis:]

    @classmethod
    def coordinate_map(cls, settings: Mapping[str, Any]) -> CoordinateMap:
        first, offsets = crop_geometry(settings)
        return CoordinateMap(first - 1, 1, -offsets)
