"""happynear's Flip."""

from isobrew.errors import require
from isobrew.frontends.caffe.layers.forks.ocr.axes import Reverse
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.tensor import Shape


@register("Flip", fork=Fork.HAPPYNEAR)
class Flip(Reverse):
    """The images mirrored from left to right, from top to bottom, or both."""

    def axes(self, shape: Shape) -> list[int]:
        require(len(shape) <= 4, f"its input has shape {shape}, but may have at most 4 axes")
        wanted = {2: self.spec.flip_param.flip_height, 3: self.spec.flip_param.flip_width}
        return [axis for axis in range(len(shape)) if wanted.get(axis)]
