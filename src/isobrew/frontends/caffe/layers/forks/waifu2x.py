"""waifu2x's CropCenter."""

from isobrew.errors import require
from isobrew.frontends.caffe.layers.core.crop import Cutout
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.tensor import Shape


@register("CropCenter", fork=Fork.WAIFU2X)
class CropCenter(Cutout):
    """Cuts crop_size[k] entries from both ends of each axis k."""

    def box(self, *bottoms: Shape) -> tuple[Shape, Shape]:
        (shape,), margins = bottoms, tuple(self.spec.crop_center_param.crop_size)
        require(len(margins) == len(shape), f"crop_size has {len(margins)} values for {len(shape)} axes")
        left = tuple(n - 2 * margin for n, margin in zip(shape, margins, strict=True))
        require(all(n >= 0 for n in left), f"crop_size {margins} is more than half of shape {shape}")
        return margins, left
