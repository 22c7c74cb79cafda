"""Interp, from DeepLab and PSPNet."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.extent import greatest
from isobrew.ir.tensor import Shape, Tensor
from isobrew.limits import MAX_COUNT, within
from isobrew.nn.resize import aligned, resampled, resampled_gradient, zoomed
from isobrew.nn.shapes import require_images


def _ratios(large: Shape, small: Shape) -> Shape | None:
    """How many gaps between the large image's pixels make one of the small image's, if those are whole numbers."""
    pairs = list(zip(large, small, strict=True))
    if any(n < m or m == 1 or (n - 1) % (m - 1) for n, m in pairs):
        return None
    return tuple((n - 1) // (m - 1) for n, m in pairs)


@register("Interp", fork=Fork.DEEPLAB)
class Interp(DeviceLayer):
    """Bilinear resizing with aligned corners: output i of m reads position i * (n - 1) / (m - 1).

    A second bottom gives the size with `use_blob_size`, or if no field does.
    """

    bottom_count = (1, 2)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.interp_param
        require(settings.pad_beg <= 0 and settings.pad_end <= 0, "pad_beg and pad_end must be 0 or negative")
        require(min(settings.zoom_factor, settings.shrink_factor) > 0, "zoom_factor and shrink_factor must be positive")
        factors = settings.HasField("zoom_factor") + settings.HasField("shrink_factor")
        self.has_size = factors != 1 and settings.HasField("height") and settings.HasField("width")
        self.follows = settings.use_blob_size or not (factors or self.has_size)
        require(len(bottoms) == 2 or not settings.use_blob_size, "use_blob_size needs a second bottom")
        require(
            len(bottoms) == 2 or not self.follows,
            "give zoom_factor, shrink_factor, both height and width, or a second bottom",
        )
        self.has_size = self.has_size and not self.follows
        require(not self.has_size or min(settings.height, settings.width) > 0, "height and width must be positive")
        return ()

    def _cropped(self, x: Tensor) -> Tensor:
        require(x.ndim == 4, f"its input has shape {x.shape}, but must have 4 axes")
        size = [n + self.settings.pad_beg + self.settings.pad_end for n in x.shape[2:]]
        require(all(n > 0 for n in size), f"pad_beg and pad_end leave nothing of an input of size {x.shape[2:]}")
        return x.crop((0, 0, -self.settings.pad_beg, -self.settings.pad_beg), (*x.shape[:2], *size))

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, settings = self._cropped(call.bottoms[0]), self.settings
        scaled = tuple((n - 1) // settings.shrink_factor * settings.zoom_factor + 1 for n in x.shape[2:])
        size = (settings.height, settings.width) if self.has_size else scaled
        if self.follows:
            require_images(call.bottoms[1])
            size = call.bottoms[1].shape[2:]
        within(greatest(*size), MAX_COUNT, "the longer side of its output")
        if steps := _ratios(x.shape[2:], size):
            return [x.view((*x.shape[:2], *size), list(enumerate((1, 1, *steps))))]
        if zoom := _ratios(size, x.shape[2:]):
            return [zoomed(x, zoom, size)]
        return [resampled(resampled(x, 3, aligned, size[1]), 2, aligned, size[0])]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x, *others), margin = call.bottoms, -self.settings.pad_beg
        height, width = self._cropped(x).shape[2:]
        dx = resampled_gradient(resampled_gradient(top_diffs[0], 2, aligned, height), 3, aligned, width)
        dx = dx if dx.shape == x.shape else primitives.copy(primitives.pad(dx, (0, 0, margin, margin), x.shape))
        return [dx, *(primitives.full(other.shape, 0.0) for other in others)]
