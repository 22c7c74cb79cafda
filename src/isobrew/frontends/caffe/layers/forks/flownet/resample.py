"""FlowNet2's Resample and Accum."""

import functools

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.layers.base import MANY
from isobrew.frontends.caffe.layers.forks.opencv.resize import Resize, Resizing
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.extent import larger
from isobrew.ir.tensor import Shape
from isobrew.nn.resize import Samples, aligned


@register("Resample", fork=Fork.FLOWNET)
class Resample(Resize):
    """Resize under FlowNet2's names."""

    def read_settings(self) -> Message:
        settings = self.spec.resample_param
        is_nearest = settings.type == pb.ResampleParameter.NEAREST
        # FlowNet2 itself has no use for a factor, and its files write 1 beside a size.
        has_size = len(self.spec.bottom) == 2 or (settings.height and settings.width)
        require(len(self.spec.bottom) == 1 or settings.factor == 1, "with two bottoms, factor must be 1")
        return pb.ImageResizeParameter(
            interpolation="nearest" if is_nearest else "bilinear",
            height=settings.height,
            width=settings.width,
            zoom_factor=settings.factor
            if settings.factor != 1 or (settings.HasField("factor") and not has_size)
            else None,
        )


@register("Accum", fork=Fork.FLOWNET)
class Accum(Resizing):
    """Resizes the bottoms with aligned corners, to the largest size or more, or with have_reference to the last's."""

    bottom_count = (1, MANY)

    def sources(self) -> int:
        return len(self.spec.bottom) - bool(self.spec.accum_param.have_reference)

    def size(self, *bottoms: Shape) -> Shape:
        settings = self.spec.accum_param
        require(self.sources(), "with have_reference, it needs at least 2 bottoms")
        if settings.have_reference:
            return bottoms[-1][2:]
        largest = tuple(functools.reduce(larger, (shape[axis] for shape in bottoms)) for axis in (2, 3))
        unit = settings.size_divisible_by
        wanted = tuple(-(-n // unit) * unit for n in largest) if unit else (settings.top_height, settings.top_width)
        return wanted if all(a > b for a, b in zip(wanted, largest, strict=True)) else largest

    def samples(self, given: int, wanted: int) -> Samples:
        return aligned(given, wanted)
