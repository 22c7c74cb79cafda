"""HED's Crop, which has no settings: it takes the offsets that line its two bottoms up with the image."""

import warnings
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

from isobrew.errors import ModelError, ModelWarning

from .schema import Message

_KEEP_PIXELS = """
    AbsVal BatchNorm Bias BN BNLL Clip Concat Dropout Eltwise ELU Exp Log LRN MVN Normalize Power PReLU ReLU ReLU6
    Scale Sigmoid Slice Softmax Split Swish TanH Threshold
"""
_CONVOLUTIONS = ("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution")


class _Place(NamedTuple):
    """Along one axis, a blob's pixel i lies at start + i * step in the tops of the layer `root`."""

    root: int
    start: Fraction = Fraction(0)
    step: Fraction = Fraction(1)


def align_crops(net: Message, where: Callable[[int], str]) -> None:
    """With `align_crops`, gives each Crop without crop_param its offsets. If it is not given but matters, warns."""
    if net.HasField("align_crops") and not net.align_crops:
        return
    for index, offsets in _bare_crops(net) if any(map(_is_bare_crop, net.layer)) else ():
        if net.align_crops and not offsets:
            raise ModelError(f"{where(index)}: no whole offsets line its bottoms up; give them in crop_param")
        if net.align_crops:
            net.layer[index].crop_param.offset.extend(offsets)
        elif any(offsets):
            warnings.warn(
                f"{where(index)}: it crops at offset 0, as in BVLC Caffe, where HED's fork would take {offsets}. "
                'Add the line "align_crops: true" to the net for HED\'s Crop, or "align_crops: false" for BVLC\'s',
                ModelWarning,
                stacklevel=2,
            )
            return


def _is_bare_crop(layer: Message) -> bool:
    return bool(layer.type == "Crop" and len(layer.bottom) == 2 and not layer.HasField("crop_param"))


def _bare_crops(net: Message) -> Iterator[tuple[int, list[int]]]:
    """Each with its two offsets, or none if there are none. Offsets that the caller fills in count from then on."""
    places: dict[str, list[_Place]] = {}
    for index, layer in enumerate(net.layer):
        unknown = [_Place(index)] * 2
        bottoms = [places.get(name, unknown) for name in layer.bottom] or [unknown]
        if _is_bare_crop(layer):
            pairs = [(a, b) for a, b in zip(*bottoms, strict=True) if a.root == b.root and a.step == b.step]
            offsets = [(b.start - a.start) / a.step for a, b in pairs]
            whole = [int(offset) for offset in offsets if offset >= 0 and offset.denominator == 1]
            yield index, whole if len(whole) == 2 else []
        tops = [_moved(place, layer, axis) or unknown[axis] for axis, place in enumerate(bottoms[0])]
        places.update(dict.fromkeys(layer.top, tops))


def _moved(place: _Place, layer: Message, axis: int) -> _Place | None:
    """Where a layer's top lies, given where its first bottom does."""
    if layer.type == "Crop":
        offsets = list(layer.crop_param.offset) or [0]
        offset = 0 if layer.crop_param.axis in (3, -1) and axis == 0 else (offsets * 2)[axis - 2]
        return place._replace(start=place.start + offset * place.step)
    if layer.type not in (*_CONVOLUTIONS, "Pooling"):
        return place if layer.type in _KEEP_PIXELS.split() else None
    settings = layer.pooling_param if layer.type == "Pooling" else layer.convolution_param

    def read(field: str, prefix: str | None, default: int) -> int:
        if prefix and settings.HasField(side := f"{prefix}_{'hw'[axis]}"):
            return int(getattr(settings, side))
        values = getattr(settings, field, default)
        return values if isinstance(values, int) else int((2 * list(values or [default]))[axis])

    kernel, stride = read("kernel_size", "kernel", 0), read("stride", "stride", 1)
    if not kernel or not stride or settings.HasField("pad_mode") or settings.HasField("pad_t"):
        return None
    centre = Fraction((kernel - 1) * read("dilation", None, 1), 2) - read("pad", "pad", 0)  # of the first window
    if layer.type == "Deconvolution":
        return _Place(place.root, place.start - centre * place.step / stride, place.step / stride)
    return _Place(place.root, place.start + centre * place.step, place.step * stride)
