"""Layers that keep every number and rearrange them: Flatten, Reshape, SSD's Permute, and ShuffleChannel."""

import math
from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, register
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.indexing import shuffled_channels
from isobrew.nn.shapes import axis_of, count


class Renaming(DeviceLayer):
    """The bottom's own data and diff under another shape."""

    shares, works_in_place = "data and diff", False

    def top_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def forward(self, call: Call) -> Sequence[Tensor]:
        return [primitives.reshape(call.bottoms[0], self.top_shape(call.bottoms[0].shape))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [primitives.reshape(top_diffs[0], call.bottoms[0].shape)]


@register("Flatten")
class Flatten(Renaming):
    """Joins the axes from `axis` to `end_axis` into one."""

    def top_shape(self, shape: Shape) -> Shape:
        settings = self.spec.flatten_param
        first, last = axis_of(shape, settings.axis), axis_of(shape, settings.end_axis, "end_axis")
        require(first <= last + 1, f"end_axis {settings.end_axis} comes before axis {settings.axis}")
        return (*shape[:first], count(shape, first, last + 1), *shape[last + 1 :])


@register("Reshape")
class Reshape(Renaming):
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


@register("Permute")
class Permute(DeviceLayer):
    """Axis i of the top is axis order[i] of the bottom. Axes left out come last."""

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


@register("ShuffleChannel")
class ShuffleChannel(DeviceLayer):
    """Views the channels as a matrix with `group` rows, and transposes it."""

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), groups = call.bottoms, self.spec.shuffle_channel_param.group
        require(
            x.ndim >= 2 and groups and x.shape[1] % groups == 0,
            f"group {groups} must divide the channels of its input of shape {x.shape}",
        )
        return [shuffled_channels(x, groups, x.shape[1] // groups)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (dy,), groups = top_diffs, self.spec.shuffle_channel_param.group
        return [shuffled_channels(dy, dy.shape[1] // groups, groups)]
