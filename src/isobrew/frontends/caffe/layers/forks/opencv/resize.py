"""OpenCV's Resize."""

import functools
from collections.abc import Sequence

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.extent import greatest
from isobrew.ir.tensor import Shape, Tensor
from isobrew.limits import MAX_COUNT, within
from isobrew.nn.resize import Samples, picked, resampled, resampled_gradient
from isobrew.nn.shapes import require_images, scaled


class Resizing(DeviceLayer):
    """Resizes some bottoms to one size, and joins their channels."""

    is_nearest = False

    def size(self, *bottoms: Shape) -> Shape:
        raise NotImplementedError

    def samples(self, given: int, wanted: int) -> Samples:
        raise NotImplementedError

    def sources(self) -> int:
        """How many of the bottoms are resized. One after those only gives the size."""
        return 1

    def _resized(self, x: Tensor, size: Shape) -> Tensor:
        resize = picked if self.is_nearest else functools.partial(resampled, may_copy=True)
        for axis in 3, 2:
            if x.shape[axis] != size[axis - 2]:
                x = resize(x, axis, self.samples, size[axis - 2])
        return x

    def forward(self, call: Call) -> Sequence[Tensor]:
        require_images(*call.bottoms)
        size = self.size(*(x.shape for x in call.bottoms))
        require(all(n > 0 for n in size), f"an input of shape {call.bottoms[0].shape} would get the size {size}")
        within(greatest(*size), MAX_COUNT, "the longer side of its output")
        return [primitives.concatenate([self._resized(x, size) for x in call.bottoms[: self.sources()]], 1)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        found, start = [], 0
        for x in call.bottoms[: self.sources()]:
            dx = top_diffs[0].part(1, start, x.shape[1])
            for axis in 2, 3:
                if dx.shape[axis] != x.shape[axis]:
                    dx = resampled_gradient(dx, axis, self.samples, x.shape[axis])
            found.append(dx)
            start += x.shape[1]
        return found + [primitives.full(x.shape, 0.0) for x in call.bottoms[self.sources() :]]


@register("Resize", fork=Fork.OPENCV)
class Resize(Resizing):
    """To a second bottom's size, or else by zoom factors, or else to height and width."""

    bottom_count = (1, 2)

    def read_settings(self) -> Message:
        return self.spec.resize_param

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.read_settings()
        require(settings.HasField("interpolation"), "interpolation must be given: nearest, bilinear or opencv_linear")
        self.is_nearest = settings.interpolation == pb.ImageResizeParameter.nearest
        given = [name for name in ("zoom_factor", "zoom_factor_y", "zoom_factor_x") if settings.HasField(name)]
        require(
            given in ([], ["zoom_factor"], ["zoom_factor_y", "zoom_factor_x"]),
            "give either zoom_factor or both zoom_factor_x and zoom_factor_y",
        )
        self.zoom = ([getattr(settings, name) for name in given] * 2)[:2]
        require(all(0 < factor <= MAX_COUNT for factor in self.zoom), f"a factor must be from above 0 to {MAX_COUNT}")
        has_size = len(bottoms) == 2 or self.zoom or (settings.height and settings.width)
        require(has_size, "give a factor, both height and width, or a second bottom")
        return ()

    def size(self, *bottoms: Shape) -> Shape:
        if len(bottoms) == 2:
            return bottoms[1][2:]
        zoomed = tuple(map(scaled, bottoms[0][2:], self.zoom))
        return zoomed or (self.settings.height, self.settings.width)

    def samples(self, given: int, wanted: int) -> Samples:
        """Each rule has the precision that it has in OpenCV, which decides a place on the border of two pixels."""
        settings, kinds, outputs = self.settings, pb.ImageResizeParameter, np.arange(wanted)
        is_centred = settings.half_pixel_centers or settings.interpolation == kinds.opencv_linear
        is_aligned = settings.align_corners and wanted > 1
        step = np.float32(given - is_aligned) / np.float32(wanted - is_aligned)
        places = outputs.astype(np.float32) * step
        if not self.is_nearest:
            places = (outputs + 0.5) * given / wanted - 0.5 if is_centred else places
        elif is_centred:
            places = np.floor(places + step / 2)
        else:
            places = np.floor(
                places.astype(float) + 0.5 if settings.align_corners else outputs * (1 / (wanted / given))
            )
        places = np.clip(places, 0, given - 1)
        return Samples(np.floor(places), np.ceil(places), (places % 1).astype(np.float32))
