"""Resize, one axis at a time. The host works out which pixels each new one is made of, and their weights."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.tensor import Tensor, replaced
from isobrew.ir.types import Array
from isobrew.nn.indexing import along, repeated
from isobrew.nn.resize import weighted_taps
from isobrew.nn.shapes import checked_shape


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


def _stretches(call: NodeCall, x: Tensor) -> dict[int, Stretch]:
    axes, sizes, scales = call.axes(x.shape, range(x.ndim)), call.ints("sizes"), call.ints("scales")
    old = [x.shape[axis] for axis in axes]
    require(bool(sizes) != bool(scales), "it needs either sizes or scales")
    require(len(sizes or scales) == len(axes), f"{sizes or scales} must have a value for each of {len(axes)} axes")
    if scales:
        require(all(0 < scale < 2**31 for scale in scales), f"scales {scales} must be positive and finite")
        # In float32, in which 10 pixels times 0.7 are 7.
        found = [Stretch(n, int(np.float32(n * scale)), scale, 1) for n, scale in zip(old, scales, strict=True)]
    else:
        found = [Stretch(n, size, size, n) for n, size in zip(old, sizes, strict=True)]
        require(all(s.new == s.old or min(s.new, s.old) > 0 for s in found), f"shape {x.shape} cannot become {sizes}")
        if (policy := call["keep_aspect_ratio_policy"]) not in (None, "stretch") and x.size:
            _, _, above, below = (min if policy == "not_larger" else max)(found, key=lambda s: s.new / s.old)
            found = [Stretch(n, math.floor(n * above / below + 0.5), above, below) for n in old]
    return {axis: s for axis, s in zip(axes, found, strict=True) if s.numerator != s.denominator}


def _taps(call: NodeCall, stretch: Stretch, places: Array) -> tuple[Array, Array]:
    """The old pixels that each new one reads, and their weights, a row for each tap."""
    blur = max(stretch.denominator / stretch.numerator, 1.0) if call["antialias"] else 1.0
    reach = math.ceil(blur * (1 if call["mode"] == "linear" else 2))
    pixels = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
    far, a = np.abs(pixels - places) / blur, call["cubic_coeff_a"]
    if call["mode"] == "linear":
        weights = np.maximum(1 - far, 0)
    else:
        outer = (((far - 5) * far + 8) * far - 4) * a * (far < 2)
        weights = np.where(far <= 1, ((a + 2) * far - (a + 3)) * far * far + 1, outer)
    if call["exclude_outside"]:
        weights = weights * ((pixels >= 0) & (pixels < stretch.old))
    return np.clip(pixels, 0, stretch.old - 1), weights / sum(weights)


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
    checked_shape(tuple(max(n, stretches[axis].new) if axis in stretches else n for axis, n in enumerate(x.shape)))
    for axis, stretch in reversed(stretches.items()):
        place = PLACES[call["coordinate_transformation_mode"]]
        if not stretch.new:
            x = x.crop((0,) * x.ndim, replaced(x.shape, axis, 0))
        elif call["mode"] == "nearest":
            # In float32 throughout, so that a place on the border of two pixels falls as in ONNX Runtime.
            rounded = stretch._replace(numerator=stretch.numerator / stretch.denominator, denominator=1)
            places = place(rounded, np.arange(stretch.new, dtype=np.float32))
            pixels = np.clip(ROUNDINGS[call["nearest_mode"]](places), 0, stretch.old - 1)
            if np.array_equal(pixels, np.arange(stretch.old).repeat(stretch.new // stretch.old)):
                repeats[axis] = stretch.new // stretch.old
            else:
                x = primitives.gather(x, axis, along(pixels, x.ndim, axis))
        else:
            x = weighted_taps(x, axis, *_taps(call, stretch, place(stretch, np.arange(stretch.new, dtype=np.float64))))
    return repeated(x, tuple(repeats), each=True) if max(repeats, default=1) > 1 else x
