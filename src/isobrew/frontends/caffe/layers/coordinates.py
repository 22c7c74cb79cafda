"""Where a position in a layer's bottom lies in its top. The numbers are fractions, so that whole ones stay whole."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from isobrew.ir.types import Array


class NoCoordinateMap(Exception):
    """The layer does not move positions by a scale and a shift. The message follows the layer's type."""


class CoordinateMap(NamedTuple):
    """Along the axes after `axis`, position x goes to scale * x + shift. An axis of None fits any other."""

    axis: int | None
    scale: Any  # one number for all axes, or an array of them
    shift: Any

    def inverse(self) -> "CoordinateMap":
        return CoordinateMap(self.axis, Fraction(1) / self.scale, -self.shift / self.scale)


IDENTITY = CoordinateMap(None, 1, 0)


def window_geometry(settings: Mapping[str, Any]) -> tuple[int, Array, Array, Array]:
    """The channel axis, stride, kernel's span with dilation, and padding of a convolution or a pooling."""
    if "pad_mode" in settings or "pad_t" in settings:
        raise NoCoordinateMap("pads by pad_mode, or each side on its own")

    def extents(name: str, default: int, least: int) -> Array:
        sides, given = [f"{name.removesuffix('_size')}_{side}" for side in "hw"], settings.get(name, default)
        if any(side in settings for side in sides):
            given = [settings.get(side, default) for side in sides]
        if (values := np.atleast_1d(given)).size == 0 or values.min() < least:
            raise NoCoordinateMap(f"has no {name}")
        return values

    kernel, dilation, stride = extents("kernel_size", 0, 1), extents("dilation", 1, 1), extents("stride", 1, 1)
    pad = extents("pad", 0, 0)
    if len({len(kernel), len(dilation), len(stride), len(pad)} - {1}) > 1:
        raise NoCoordinateMap("has settings for different numbers of axes")
    return settings.get("axis", 1), stride, (kernel - 1) * dilation + 1, pad


def window_centres(settings: Mapping[str, Any]) -> CoordinateMap:
    """From a window's number to the position of its centre."""
    axis, stride, span, pad = window_geometry(settings)
    return CoordinateMap(axis, stride.astype(object), (span.astype(object) - 1) * Fraction(1, 2) - pad)


def crop_geometry(settings: Mapping[str, Any]) -> tuple[int, Array]:
    """The first axis that a Crop cuts, and its offsets."""
    return settings.get("axis", 2), np.atleast_1d(settings.get("offset", 0))
