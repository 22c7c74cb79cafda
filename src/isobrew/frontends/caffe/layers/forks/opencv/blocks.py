"""Layers that trade pixels for channels: Darknet's Reorg, SpaceToDepth and DepthToSpace."""

from collections.abc import Sequence
from typing import NamedTuple

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.primitives import copy, reshape
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.shapes import require_images


class Shuffle(NamedTuple):
    """A sample is viewed with the axes `split`, transposed by `order`, and viewed with the shape `joined`."""

    split: Shape
    order: Shape
    joined: Shape

    @property
    def batch_order(self) -> list[int]:
        return [0, *(axis + 1 for axis in self.order)]


def _require_multiples(side: int, name: str, unit: int, *extents: int) -> None:
    require(side, f"{name} must be given and positive")
    for extent in extents:
        require(extent % unit == 0, f"with {name} {side}, the input's extent {extent} must be a multiple of {unit}")


class Shuffling(DeviceLayer):
    def shuffle(self, channels: int, height: int, width: int) -> Shuffle:
        raise NotImplementedError

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,) = call.bottoms
        require_images(x)
        batch, shuffle = x.shape[0], self.shuffle(*x.shape[1:])
        moved = reshape(x, (batch, *shuffle.split)).transpose(*shuffle.batch_order)
        return [reshape(copy(moved), (batch, *shuffle.joined))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), (dy,) = call.bottoms, top_diffs
        shuffle = self.shuffle(*x.shape[1:])
        moved = reshape(dy, (x.shape[0], *(shuffle.split[axis] for axis in shuffle.order)))
        return [reshape(copy(moved.transpose(*map(shuffle.batch_order.index, range(moved.ndim)))), x.shape)]


@register("Reorg", fork=Fork.OPENCV)
class Reorg(Shuffling):
    """Darknet's order, which gives the shape of SpaceToDepth but not its contents."""

    def shuffle(self, channels: int, height: int, width: int) -> Shuffle:
        settings = self.spec.reorg_param
        is_opencv = settings.HasField("reorg_stride")
        require(not (is_opencv and settings.HasField("stride")), "give either stride or reorg_stride, not both")
        s = settings.reorg_stride if is_opencv else settings.stride
        if settings.reverse:
            _require_multiples(s, "stride", s * s, channels)
            return Shuffle(
                (s, s, channels // s**2 * height, width), (2, 0, 3, 1), (channels // s**2, height * s, width * s)
            )
        _require_multiples(s, "stride", s, height, width)
        _require_multiples(s, "stride", s * s, channels * height)
        return Shuffle(
            (channels * height // s**2, s, width, s), (1, 3, 0, 2), (channels * s**2, height // s, width // s)
        )


@register("SpaceToDepth", fork=Fork.OPENCV)
class SpaceToDepth(Shuffling):
    """Each block of pixels becomes channels: by row in the block, then column, then channel."""

    def shuffle(self, channels: int, height: int, width: int) -> Shuffle:
        s = self.spec.space_to_depth_param.blocksize
        _require_multiples(s, "blocksize", s, height, width)
        return Shuffle(
            (channels, height // s, s, width // s, s), (2, 4, 0, 1, 3), (channels * s**2, height // s, width // s)
        )


@register("DepthToSpace", fork=Fork.OPENCV)
class DepthToSpace(Shuffling):
    """The inverse of SpaceToDepth. With mode CRD, the channels of a block lie together instead."""

    def shuffle(self, channels: int, height: int, width: int) -> Shuffle:
        settings = self.spec.depth_to_space_param
        _require_multiples(s := settings.blocksize, "blocksize", s * s, channels)
        joined = (channels // s**2, height * s, width * s)
        if settings.mode == pb.DepthToSpaceParameter.CRD:
            return Shuffle((joined[0], s, s, height, width), (0, 3, 1, 4, 2), joined)
        return Shuffle((s, s, joined[0], height, width), (2, 3, 0, 4, 1), joined)
