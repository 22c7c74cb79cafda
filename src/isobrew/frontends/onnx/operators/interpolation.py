"""Which old pixels each new one of a Resize is made of, and their weights. The host works them out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from isobrew.ir.extent import hint, stays_equal
from isobrew.ir.types import FLOAT32, FLOAT64, Array, DType

MAX_REPEATED = 2**20  # up to this extent, float32 rounds no place across the border of two pixels


class Stretch(NamedTuple):
    """Along one axis. The scale is a fraction, so that a place which is whole comes out whole."""

    old: int
    new: int
    numerator: float
    denominator: int

    def unscaled(self, places: Array) -> Array:
        return np.asarray(places * self.denominator / self.numerator)

    def between_centres(self, places: Array) -> Array:
        return self.unscaled(places + 0.5) - 0.5


# Where the new pixels lie among the old ones.
PLACES: dict[str, Callable[[Stretch, Array], Array]] = {
    "asymmetric": Stretch.unscaled,
    "half_pixel": Stretch.between_centres,
    "half_pixel_symmetric": lambda s, x: s.between_centres(x) + (s.old - s.new * s.denominator / s.numerator) / 2,
    "pytorch_half_pixel": lambda s, x: s.between_centres(x) * (s.new > 1),
    "tf_half_pixel_for_nn": lambda s, x: s.unscaled(x + 0.5),
    "align_corners": lambda s, x: x * (s.old - 1) / max(s.new - 1, 1),
}
CROPPING = "tf_crop_and_resize"
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
CHOICES = {
    "mode": ("nearest", "linear", "cubic"),
    "coordinate_transformation_mode": (*PLACES, CROPPING),
    "nearest_mode": tuple(ROUNDINGS),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
}


class Interpolation(NamedTuple):
    """A node's attributes. Its methods take a `Stretch` of real ints, field by field."""

    mode: str
    coordinate_transformation_mode: str
    nearest_mode: str
    antialias: bool
    cubic_coeff_a: float
    exclude_outside: bool
    region: tuple[float, float] = (0, 1)  # what is cropped from this axis, as shares of its length

    def places(self, stretch: Stretch, dtype: DType) -> Array:
        pixels, (start, end) = np.arange(stretch.new, dtype=dtype), np.array(self.region, dtype)[:, None]
        if self.coordinate_transformation_mode != CROPPING:
            return PLACES[self.coordinate_transformation_mode](stretch, pixels)
        if stretch.new == 1:
            return np.asarray((start + end) / 2 * (stretch.old - 1))
        return np.asarray(start * (stretch.old - 1) + pixels * (end - start) * (stretch.old - 1) / (stretch.new - 1))

    def outside(self, *sizes: Any) -> Array:
        places = self.places(stretch := Stretch(*sizes), FLOAT32)
        return np.asarray((places < 0) | (places > stretch.old - 1))

    def nearest(self, old: int, new: int, numerator: float, denominator: int) -> Array:
        """In float32 throughout, so that a place on the border of two pixels falls as in ONNX Runtime."""
        stretch = Stretch(old, new, numerator / denominator, 1)
        return np.asarray(np.clip(ROUNDINGS[self.nearest_mode](self.places(stretch, FLOAT32)), 0, old - 1))

    def repeats(self, stretch: Stretch) -> int:
        """How often the nearest pixels are each old one in turn, or 0."""
        times = hint(stretch.new) // hint(stretch.old)
        if self.coordinate_transformation_mode in ("align_corners", CROPPING) or not 1 < times <= MAX_REPEATED:
            return 0
        is_whole = stays_equal(stretch.new, times * stretch.old) and stretch.numerator == times * stretch.denominator
        if not (is_whole and stretch.new <= MAX_REPEATED):
            return 0
        # Every pixel's places lie around it as those of the second of three do.
        return times if np.array_equal(self.nearest(3, 3 * times, times, 1), np.arange(3).repeat(times)) else 0

    def reach(self, numerator: float, denominator: int) -> int:
        """How many taps there are on each side."""
        radius = 1 if self.mode == "linear" else 2
        return max(int(-(-radius * denominator // numerator)), radius) if self.antialias else radius

    def taps(self, *sizes: Any) -> tuple[Array, Array]:
        """The old pixels that each new one reads, and their weights, a row for each tap."""
        stretch = Stretch(*sizes)
        places = self.places(stretch, FLOAT64)
        blur = max(stretch.denominator / stretch.numerator, 1.0) if self.antialias else 1.0
        reach = self.reach(stretch.numerator, stretch.denominator)
        pixels = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
        far, a = np.abs(pixels - places) / blur, self.cubic_coeff_a
        if self.mode == "linear":
            weights = np.maximum(1 - far, 0)
        else:
            outer = (((far - 5) * far + 8) * far - 4) * a * (far < 2)
            weights = np.where(far <= 1, ((a + 2) * far - (a + 3)) * far * far + 1, outer)
        if self.exclude_outside:
            weights = weights * ((pixels >= 0) & (pixels < stretch.old))
        return np.clip(pixels, 0, stretch.old - 1), weights / sum(weights)
