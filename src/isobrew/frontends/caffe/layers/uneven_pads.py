"""OpenCV's ways to pad a convolution or a pooling: by pad_mode, or each side on its own."""

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.ir.extent import larger
from isobrew.ir.tensor import Shape
from isobrew.nn.sliding import Sliding

SIDES = ("pad_t", "pad_l", "pad_b", "pad_r")


def uneven_pads(settings: Message, sliding: Sliding, size: Shape) -> tuple[Shape, Shape] | None:
    """The pads before and after an image of that size, if they are given in one of those ways."""
    sides, has_mode = [settings.HasField(side) for side in SIDES], settings.HasField("pad_mode")
    if not any(sides) and not has_mode:
        return None
    require(any(sides) + has_mode + any(sliding.pad) == 1, "give only one of pad, pad_mode and the pads of each side")
    if not has_mode:
        require(all(sides) and sliding.rank == 2, f"{', '.join(SIDES)} must all be given, for 2 spatial axes")
        return (settings.pad_t, settings.pad_l), (settings.pad_b, settings.pad_r)
    if settings.pad_mode == pb.ConvolutionParameter.VALID:
        return sliding.pad, sliding.pad
    require(sliding.span == sliding.kernel, "pad_mode SAME takes no dilation")
    # Enough for ceil(n / stride) windows. An odd pixel goes to the end.
    wholes = [larger(k - 1 - (n - 1) % s, 0) for n, k, s in zip(size, sliding.kernel, sliding.stride, strict=True)]
    return tuple(whole // 2 for whole in wholes), tuple(whole - whole // 2 for whole in wholes)
