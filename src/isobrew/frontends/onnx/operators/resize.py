"""Resize, one axis at a time. The host works out which pixels each new one is made of, and their weights."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir.extent import greatest, hint, stays_equal
from isobrew.ir.primitives import gather, tabulated
from isobrew.ir.tensor import Shape, Tensor, replaced
from isobrew.ir.types import INT32, Array, DType
from isobrew.nn.indexing import repeated
from isobrew.nn.resize import weighted_taps
from isobrew.nn.shapes import checked_shape, scaled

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
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
CHOICES = {
    "mode": ("nearest", "linear", "cubic"),
    "coordinate_transformation_mode": tuple(PLACES),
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

    def nearest(self, old: int, new: int, numerator: float, denominator: int) -> Array:
        """In float32 throughout, so that a place on the border of two pixels falls as in ONNX Runtime."""
        stretch = Stretch(old, new, numerator / denominator, 1)
        places = PLACES[self.coordinate_transformation_mode](stretch, np.arange(new, dtype=np.float32))
        return np.asarray(np.clip(ROUNDINGS[self.nearest_mode](places), 0, old - 1))

    def repeats(self, stretch: Stretch) -> int:
        """How often the nearest pixels are each old one in turn, or 0."""
        times = hint(stretch.new) // hint(stretch.old)
        if self.coordinate_transformation_mode == "align_corners" or not 1 < times <= MAX_REPEATED:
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
        places = PLACES[self.coordinate_transformation_mode](stretch, np.arange(stretch.new, dtype=np.float64))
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


def _excess(a: Stretch, b: Stretch) -> int:
    """Positive if the first has the larger scale."""
    return a.new * b.old - b.new * a.old


def _stretches(call: NodeCall, x: Tensor) -> dict[int, Stretch]:
    axes, sizes, scales = call.axes(x.shape, range(x.ndim)), call.ints("sizes"), call.ints("scales")
    old = [x.shape[axis] for axis in axes]
    require(bool(sizes) != bool(scales), "it needs either sizes or scales")
    require(len(sizes or scales) == len(axes), f"{sizes or scales} must have a value for each of {len(axes)} axes")
    if scales:
        require(all(0 < scale < 2**31 for scale in scales), f"scales {scales} must be positive and finite")
        found = [Stretch(n, scaled(n, float(scale)), scale, 1) for n, scale in zip(old, scales, strict=True)]
    else:
        found = [Stretch(n, size, size, n) for n, size in zip(old, sizes, strict=True)]
        require(
            all((s.new > 0 and s.old > 0) or s.new == s.old for s in found), f"shape {x.shape} cannot become {sizes}"
        )
        if (policy := call["keep_aspect_ratio_policy"]) not in (None, "stretch") and x.size:
            below, above, _, _ = (min if policy == "not_larger" else max)(found, key=functools.cmp_to_key(_excess))
            found = [Stretch(n, (2 * n * above + below) // (2 * below), above, below) for n in old]
    return {axis: s for axis, s in zip(axes, found, strict=True) if s.numerator != s.denominator}


def _tabulated(function: Callable[..., Array], stretch: Stretch, shape: Shape, dtype: DType) -> Tensor:
    old, new, numerator, denominator = stretch
    if isinstance(numerator, float):
        return tabulated(lambda old, new: function(old, new, numerator, denominator), (old, new), shape, dtype)
    return tabulated(function, (old, new, numerator, denominator), shape, dtype)


def _interpolated(x: Tensor, axis: int, stretch: Stretch, how: Interpolation) -> Tensor:
    shape, taps = (2 * how.reach(stretch.numerator, stretch.denominator), stretch.new), functools.lru_cache(1)(how.taps)
    pixels = _tabulated(lambda *sizes: taps(*sizes)[0], stretch, shape, INT32)
    return weighted_taps(x, axis, pixels, _tabulated(lambda *sizes: taps(*sizes)[1], stretch, shape, x.dtype))


@operator(
    "Resize",
    "antialias axes cubic_coeff_a exclude_outside extrapolation_value",
    choices=CHOICES,
    static="roi scales sizes",
    floats_only=lambda given: given["mode"] != "nearest" and f"mode = {given['mode']}",
)
def resize(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    stretches, repeats = _stretches(call, x), [1] * x.ndim
    how = Interpolation(*map(call.__getitem__, Interpolation._fields))
    checked_shape(tuple(greatest(n, stretches[axis].new) if axis in stretches else n for axis, n in enumerate(x.shape)))
    for axis, stretch in reversed(stretches.items()):
        if not stretch.new:
            x = x.crop((0,) * x.ndim, replaced(x.shape, axis, 0))
        elif how.mode != "nearest":
            x = _interpolated(x, axis, stretch, how)
        elif times := stretch.new if stretch.old == 1 else how.repeats(stretch):
            repeats[axis] = times
        else:
            x = gather(x, axis, _tabulated(how.nearest, stretch, replaced((1,) * x.ndim, axis, stretch.new), INT32))
    return repeated(x, tuple(repeats), each=True) if any(times > 1 for times in repeats) else x
