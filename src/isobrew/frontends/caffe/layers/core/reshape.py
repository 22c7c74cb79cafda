"""Flatten and Reshape."""

import math
from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.shapes import axis_of, count


class Reshaping(DeviceLayer):
    """The bottom's own data and diff under another shape."""

    shares, works_in_place = "data and diff", False
    sign = "kept"

    def top_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def forward(self, call: Call) -> Sequence[Tensor]:
        return [primitives.reshape(call.bottoms[0], self.top_shape(call.bottoms[0].shape))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [primitives.reshape(top_diffs[0], call.bottoms[0].shape)]


@register("Flatten")
class Flatten(Reshaping):
    """Joins the axes from `axis` to `end_axis` into one."""

    def top_shape(self, shape: Shape) -> Shape:
        settings = self.spec.flatten_param
        first, last = axis_of(shape, settings.axis), axis_of(shape, settings.end_axis, "end_axis")
        require(first <= last + 1, f"end_axis {settings.end_axis} comes before axis {settings.axis}")
        return (*shape[:first], count(shape, first, last + 1), *shape[last + 1 :])


@register("Reshape")
class Reshape(Reshaping):
    """Replaces `num_axes` axes from `axis` on by `shape`, in which 0 keeps an extent and -1 takes what is left."""

    def top_shape(self, shape: Shape) -> Shape:
        settings = self.spec.reshape_param
        dims = tuple(settings.shape.dim)
        require(dims.count(-1) <= 1, f"the new shape {dims} has -1 more than once")
        require(min(dims, default=0) >= -1, f"the new shape {dims} has a dim below -1")
        first = settings.axis if settings.axis >= 0 else len(shape) + settings.axis + 1
        require(0 <= first <= len(shape), f"axis {settings.axis} is out of range for shape {shape}")
        end = len(shape) if settings.num_axes == -1 else first + settings.num_axes
        require(first <= end <= len(shape), f"num_axes {settings.num_axes} is out of range for shape {shape}")
        require(0 not in dims[len(shape) - first :], f"a 0 in the new shape {dims} has no axis of {shape} to copy")
        new = (*shape[:first], *(dim or shape[axis] for axis, dim in enumerate(dims, first)), *shape[end:])
        if -1 not in new:
            return new
        known = -math.prod(new)
        require(known and count(shape) % known == 0, f"no value for the -1 in {new} fits an input of shape {shape}")
        return tuple(count(shape) // known if dim == -1 else dim for dim in new)
