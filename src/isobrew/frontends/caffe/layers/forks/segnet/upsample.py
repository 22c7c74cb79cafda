"""The two layers that forks call Upsample."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter, register
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.ir import primitives
from isobrew.ir.primitives import merged
from isobrew.ir.reduction import total
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.pooling import NO_PIXEL
from isobrew.nn.shapes import EXACT_INTEGERS, count
from isobrew.nn.unpooling import unpool, unpool_gradient


def unpooled(call: Call, size: Shape) -> Tensor:
    """Planes of zeros of that size, with each pixel of the first bottom at the index that the second gives."""
    x, mask = call.bottoms[:2]
    require(x.shape == mask.shape, f"its bottoms differ: shapes {x.shape}, {mask.shape}")
    require(
        all(n <= EXACT_INTEGERS for n in (count(size), count(x.shape, 2))),
        f"floats cannot index a plane of size {size}",
    )
    call.check_indices(1, count(size), "index", ignored=int(NO_PIXEL))
    places = call.saved["places"] = merged(mask, 2, 2)
    return unpool(x, places, size)


def unpooled_gradient(call: Call, dy: Tensor) -> Tensor:
    return unpool_gradient(dy, call.saved["places"], call.bottoms[0].shape[2:])


@register("Upsample", fork=Fork.YOLO_OR_SEGNET)
class Upsample(DeviceLayer):
    """With one bottom, as in the ports of YOLO, each pixel becomes a block of `scale` by `scale` copies.

    With two, as in SegNet, each is written among zeros at the index that MAX pooling gave as its second top.
    """

    bottom_count = (1, 2)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.upsample_param
        given = {field.name for field, _ in settings.ListFields()}
        self.scale = settings.scale if "scale" in given else len(bottoms)
        require(self.scale > 0, f"scale must be positive, but is {self.scale}")
        require(len(bottoms) == 2 or given <= {"scale"}, "with one bottom, it takes only a scale")
        for pair in {"scale_h", "scale_w"}, {"upsample_h", "upsample_w"}:
            is_sound = given.isdisjoint(pair) or all(getattr(settings, field) for field in pair)
            require(is_sound, f"give both {' and '.join(sorted(pair))}, above 0, or neither")
        self.scales = settings.scale_h or self.scale, settings.scale_w or self.scale
        self.trims = settings.pad_out_h, settings.pad_out_w
        for scale, trim in zip(self.scales, self.trims, strict=True):
            require(scale == 2 or not trim, "pad_out_h and pad_out_w need a scale of 2")
        return ()

    def _unpooled(self, call: Call) -> Tensor:
        x = call.bottoms[0]
        size = tuple(n * scale - trim for n, scale, trim in zip(x.shape[2:], self.scales, self.trims, strict=True))
        size = (self.settings.upsample_h, self.settings.upsample_w) if self.settings.upsample_h else size
        return unpooled(call, size)

    def _blocks(self, large: Tensor) -> Tensor:
        """Views (N, C, H * scale, W * scale) as (N, C, H, scale, W, scale)."""
        height, width = (n // self.scale for n in large.shape[2:])
        return large.split(3, width, self.scale).split(2, height, self.scale)

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, scale = call.bottoms[0], self.scale
        require(x.ndim == 4, f"its input has shape {x.shape}, but must have 4 axes")
        if len(call.bottoms) == 2:
            return [self._unpooled(call)]
        batch, channels, height, width = x.shape
        copies = x.arranged((batch, channels, height, scale, width, scale), (0, 1, 2, None, 3, None))
        return [primitives.assemble((batch, channels, height * scale, width * scale), [copies], [self._blocks])]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (dy,), shape = top_diffs, call.bottoms[0].shape
        if len(call.bottoms) == 2:
            return [unpooled_gradient(call, dy)]
        return [primitives.reshape(total(self._blocks(dy), (3, 5)), shape)]
