"""SSD's PriorBox."""

import math
from collections.abc import Sequence

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import Array
from isobrew.limits import MAX_ELEMENTS
from isobrew.nn.boxes import LAST_PIXEL, clipped
from isobrew.nn.shapes import require_images


@register("PriorBox", fork=Fork.SSD)
class PriorBox(DeviceLayer):
    """Boxes of fixed shapes around each cell of a feature map, as fractions of the image, and their variances.

    Only the bottoms' shapes matter, so the host works the top out once for each size.
    """

    bottom_count = (2, 2)
    is_opencv = False  # then it clips by default, and does not truncate sizes

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.prior_box_param
        self.image_size, self.step = self._pair("img_size", "img"), self._pair("step", "step")
        self.variances = list(settings.variance) or [0.1]
        require(len(self.variances) in (1, 4), f"variance has {len(self.variances)} values, but takes 1 or 4")
        require(all(variance > 0 for variance in self.variances), "variance must be positive")
        for field in "min_size", "max_size", "aspect_ratio", "width", "height":
            require(all(0 < value < math.inf for value in getattr(settings, field)), f"{field} must be positive")
        require(len(settings.width) == len(settings.height), "give one height for each width")
        require(len(settings.offset_w) == len(settings.offset_h), "give one offset_h for each offset_w")
        require(not (settings.offset_w and settings.HasField("offset")), "give either offset or offset_h and offset_w")
        self.offsets = list(zip(settings.offset_w, settings.offset_h, strict=True)) or [(settings.offset,) * 2]
        # A layer with one of these fields was written for OpenCV.
        self.is_opencv |= bool(settings.width or settings.offset_w or settings.HasField("normalized_bbox"))
        self.clips = settings.clip if settings.HasField("clip") else self.is_opencv
        self.sizes = self._sizes()
        # For each of a box's four coordinates.
        self._offsets = np.tile(np.array(self.offsets, np.float32), 2)
        reach = np.array(self.sizes, np.float32)[:, None] / 2
        self._reaches = np.concatenate([-reach, reach], axis=-1)
        self._variances = np.resize(np.array(self.variances, np.float32), 4 * len(self.sizes) * len(self.offsets))
        return ()

    def _sizes(self) -> list[tuple[float, float]]:
        """The width and height of each box of a cell."""
        settings, side_of = self.spec.prior_box_param, float if self.is_opencv else int
        if settings.width:
            has_others = settings.min_size or settings.max_size or settings.aspect_ratio
            require(not has_others, "width and height do not go with min_size, max_size and aspect_ratio")
            return list(zip(settings.width, settings.height, strict=True))
        require(settings.min_size, "min_size must be given")
        require(len(settings.max_size) in (0, len(settings.min_size)), "give one max_size for each min_size, or none")
        require(
            all(small < large for small, large in zip(settings.min_size, settings.max_size, strict=False)),
            "each max_size must be above its min_size",
        )
        ratios = [1.0]
        for ratio in settings.aspect_ratio:
            if all(abs(ratio - known) >= 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio] if settings.flip else [ratio]
        sizes: list[tuple[float, float]] = []
        for index, side in enumerate(map(side_of, settings.min_size)):
            sides = [side, *(math.sqrt(side * side_of(large)) for large in settings.max_size[index : index + 1])]
            sizes += zip(sides, sides, strict=True)
            sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
        return sizes

    def _pair(self, field: str, prefix: str) -> tuple[float, float] | None:
        """A width and a height, if they are given."""
        settings, names = self.spec.prior_box_param, (f"{prefix}_w", f"{prefix}_h")
        if any(map(settings.HasField, names)):
            require(not settings.HasField(field), f"give either {field} or {prefix}_h and {prefix}_w, not both")
        elif settings.HasField(field):
            names = field, field
        else:
            return None
        for name in names:
            require(getattr(settings, name) > 0, f"{name} must be given and positive")
        return getattr(settings, names[0]), getattr(settings, names[1])

    def forward(self, call: Call) -> Sequence[Tensor]:
        require_images(*call.bottoms)
        (*_, height, width), (*_, image_height, image_width) = (x.shape for x in call.bottoms)
        each = len(self.sizes) * len(self.offsets)
        require(8 * height * width * each <= MAX_ELEMENTS, f"a map of {height} by {width} is too large")
        sizes = height, width, image_height, image_width
        return [primitives.tabulated(self._priors, sizes, (1, 2, 4 * height * width * each))]

    def _priors(self, height: int, width: int, image_height: int, image_width: int) -> Array:
        """An x follows from its cell's column alone, and a y from its row, so the diagonal's boxes give them all."""
        image = np.array((self.image_size or (image_width, image_height)) * 2, np.float32)
        step = np.array(self.step * 2, np.float32) if self.step else image / np.array([width, height] * 2, np.float32)
        cells = np.arange(max(height, width), dtype=np.float32)[:, None, None, None]
        boxes = (cells + self._offsets) * step + self._reaches
        boxes = boxes / image if self.spec.prior_box_param.normalized_bbox else boxes - LAST_PIXEL
        diagonal = (clipped(boxes, 1) if self.clips else boxes).reshape(len(cells), -1)
        priors = np.empty((2, height, width, diagonal.shape[1]), np.float32)
        priors[0] = diagonal[:width]
        priors[0, ..., 1::2] = diagonal[:height, None, 1::2]
        priors[1] = self._variances
        return priors
