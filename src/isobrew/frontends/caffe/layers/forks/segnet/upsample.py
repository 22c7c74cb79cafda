"""Upsample in SegNet and in the ports of YOLO. The converters' spellings are in `yolo/upsample.py`."""

import warnings
from collections.abc import Sequence

from isobrew.errors import ModelWarning, require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Layer, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.primitives import merged
from isobrew.ir.tensor import Shape, Tensor
from isobrew.limits import MAX_COUNT
from isobrew.nn.pooling import NO_PIXEL
from isobrew.nn.resize import repeated, repeated_gradient
from isobrew.nn.shapes import EXACT_INTEGERS, count
from isobrew.nn.unpooling import unpool, unpool_gradient

UNPOOLING_FIELDS = {"scale", "scale_h", "scale_w", "pad_out_h", "pad_out_w", "upsample_h", "upsample_w"}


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


def given_fields(spec: Message) -> set[str]:
    return {field.name.removeprefix("real_") for field, _ in spec.upsample_param.ListFields()}


def scale_of(settings: Message) -> float:
    return float(settings.real_scale or settings.scale)


def both_sides(settings: Message, down: str, across: str) -> Shape:
    """The values of two fields that go together, or () if neither is given."""
    if not (settings.HasField(down) or settings.HasField(across)):
        return ()
    values = getattr(settings, down), getattr(settings, across)
    require(min(values) > 0, f"give both {down} and {across}, above 0, or neither")
    return values


def warn_of_scale(layer: Layer, scale: float) -> None:
    """For a scale that stands alone. Unless it is a whole number above 1, Ascend's meaning is as likely."""
    if layer.net_fork is None and (scale == 1 or scale % 1):
        message = (
            f'layer "{layer.name}": this Upsample multiplies the size by {scale:g}. Ascend\'s would double the size '
            f'and multiply the values by {scale:g}. Make "# fork: ascend" the first line for that, or '
            f'"# fork: {"yolo" if scale == 1 else "pytorchtocaffe"}" to end this warning'
        )
        warnings.warn(message, ModelWarning, stacklevel=2)


@register("Upsample", fork=Fork.YOLO_OR_SEGNET)
class Upsample(DeviceLayer):
    """With one bottom, as in the ports of YOLO, each pixel becomes a block of `scale` by `scale` copies.

    With two, as in SegNet, each is written among zeros at the index that MAX pooling gave as its second top.
    """

    bottom_count = (1, 2)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings, given = self.spec.upsample_param, given_fields(self.spec)
        scale = scale_of(settings) if "scale" in given else len(bottoms)
        require(0 < scale <= MAX_COUNT and scale % 1 == 0, f"scale must be a positive whole number, but is {scale:g}")
        foreign = ", ".join(sorted(given - (UNPOOLING_FIELDS if len(bottoms) == 2 else {"scale"})))
        require(not foreign, f"with {'two bottoms' if len(bottoms) == 2 else 'one bottom'}, it takes no {foreign}")
        self.scales = both_sides(settings, "scale_h", "scale_w") or (int(scale),) * 2
        self.size = both_sides(settings, "upsample_h", "upsample_w")
        self.trims = settings.pad_out_h, settings.pad_out_w
        for factor, trim in zip(self.scales, self.trims, strict=True):
            require(factor == 2 or not trim, "pad_out_h and pad_out_w need a scale of 2")
        if len(bottoms) == 1:
            warn_of_scale(self, scale)
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, mask = call.bottoms[0], call.bottoms[-1]
        require(x.ndim == 4, f"its input has shape {x.shape}, but must have 4 axes")
        if len(call.bottoms) == 1:
            return [repeated(x, self.scales)]
        require(
            x.shape == mask.shape,
            f"its bottoms differ: shapes {x.shape}, {mask.shape}. If the second gives a size and not SegNet's "
            'indices, make "# fork: caffe_plus" the first line',
        )
        size = tuple(n * scale - trim for n, scale, trim in zip(x.shape[2:], self.scales, self.trims, strict=True))
        return [unpooled(call, self.size or size)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (dy,) = top_diffs
        return [unpooled_gradient(call, dy) if len(call.bottoms) == 2 else repeated_gradient(dy, self.scales)]
