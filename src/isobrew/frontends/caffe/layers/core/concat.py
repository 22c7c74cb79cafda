"""Concat, and its inverse, Slice."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import MANY, Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.coordinates import IDENTITY, CoordinateMap
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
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
    sign = "kept"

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

    @classmethod
    def coordinate_map(cls, settings: Mapping[str, Any]) -> CoordinateMap:
        return (
            IDENTITY
            if settings.get("concat_dim", settings.get("axis", 1)) in (0, 1)
            else super().coordinate_map(settings)
        )


@register("Slice")
class Slice(DeviceLayer):
    """Cuts the bottom along `axis`, at each slice_point or else into equal parts."""

    top_count = (1, MANY)
    sign = "kept"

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

    @classmethod
    def coordinate_map(cls, settings: Mapping[str, Any]) -> CoordinateMap:
        return (
            IDENTITY
            if settings.get("slice_dim", settings.get("axis", 1)) in (0, 1)
            else super().coordinate_map(settings)
        )
