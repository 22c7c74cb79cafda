"""Layers that join blobs or cut them: Concat, Slice, Tile, Crop, and waifu2x's CropCenter."""

import itertools
from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import MANY, Call, DeviceLayer, Parameter, register
from isobrew.ir import primitives
from isobrew.ir.reduction import total
from isobrew.ir.tensor import Shape, Tensor, replaced
from isobrew.nn.indexing import parts
from isobrew.nn.shapes import axis_of


def joining_axis(settings: Message, old_field: str, shape: Shape) -> int:
    if not settings.HasField(old_field):
        return axis_of(shape, settings.axis)
    require(not settings.HasField("axis"), f"give either axis or {old_field}, not both")
    return axis_of(shape, getattr(settings, old_field), old_field)


@register("Concat")
class Concat(DeviceLayer):
    """Joins the bottoms along `axis`."""

    bottom_count = (1, MANY)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        self.shares = "data and diff" if len(bottoms) == 1 else "nothing"
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        first = call.bottoms[0].shape
        axis = joining_axis(self.spec.concat_param, "concat_dim", first)
        for x in call.bottoms:
            require(
                x.ndim == len(first) and replaced(x.shape, axis) == replaced(first, axis),
                f"its bottoms of shapes {first} and {x.shape} differ outside axis {axis}",
            )
        return [primitives.concatenate(call.bottoms, axis)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        axis = joining_axis(self.spec.concat_param, "concat_dim", top_diffs[0].shape)
        return parts(top_diffs[0], axis, (x.shape[axis] for x in call.bottoms))


@register("Slice")
class Slice(DeviceLayer):
    """Cuts the bottom along `axis`, at each slice_point or else into equal parts."""

    top_count = (1, MANY)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        self.points, self.tops = list(self.spec.slice_param.slice_point), len(self.spec.top)
        require(len(self.points) in (0, self.tops - 1), f"it has {len(self.points)} slice_point for {self.tops} tops")
        require(
            all(a < b for a, b in itertools.pairwise([0, *self.points])),
            f"slice_point {self.points} must be positive and rising",
        )
        self.shares = "data and diff" if self.tops == 1 else "nothing"
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,) = call.bottoms
        axis = joining_axis(self.spec.slice_param, "slice_dim", x.shape)
        extent = x.shape[axis]
        if self.points:
            require(self.points[-1] <= extent, f"slice_point {self.points[-1]} lies beyond axis {axis} of {x.shape}")
            return parts(x, axis, (b - a for a, b in itertools.pairwise([0, *self.points, extent])))
        require(extent % self.tops == 0, f"axis {axis} of shape {x.shape} does not divide into {self.tops} equal parts")
        return parts(x, axis, [extent // self.tops] * self.tops)

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [
            primitives.concatenate(top_diffs, joining_axis(self.spec.slice_param, "slice_dim", call.bottoms[0].shape))
        ]


@register("Tile")
class Tile(DeviceLayer):
    """Repeats the bottom `tiles` times along `axis`."""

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


class Cutout(DeviceLayer):
    """A box out of the first bottom."""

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


@register("CropCenter")
class CropCenter(Cutout):
    """Cuts crop_size[k] entries from both ends of each axis k."""

    def box(self, *bottoms: Shape) -> tuple[Shape, Shape]:
        (shape,), margins = bottoms, tuple(self.spec.crop_center_param.crop_size)
        require(len(margins) == len(shape), f"crop_size has {len(margins)} values for {len(shape)} axes")
        left = tuple(n - 2 * margin for n, margin in zip(shape, margins, strict=True))
        require(min(left, default=0) >= 0, f"crop_size {margins} is more than half of shape {shape}")
        return margins, left
