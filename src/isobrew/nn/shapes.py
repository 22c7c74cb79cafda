"""Axes and extents."""

import math

import numpy as np

from isobrew.errors import require
from isobrew.ir.extent import less
from isobrew.ir.tensor import Shape, Tensor
from isobrew.limits import MAX_ELEMENTS

EXACT_INTEGERS = 2**24  # a float32 holds every whole number up to this


def axis_of(shape: Shape, axis: int, field_name: str = "axis") -> int:
    """An axis that may count from the end, as an index."""
    require(-len(shape) <= axis < len(shape), f"{field_name} {axis} is out of range for shape {shape}")
    return int(axis) % len(shape)  # a symbolic one would be no key of a dict


def count(shape: Shape, start: int = 0, stop: int | None = None) -> int:
    return math.prod(shape[start:stop])


def checked_shape(shape: Shape) -> Shape:
    require(
        all(n >= 0 for n in shape) and math.prod(n or 1 for n in shape) <= MAX_ELEMENTS,
        f"an array cannot have shape {shape}",
    )
    return shape


def scaled(extent: int, factor: float) -> int:
    """int(float32(extent * factor)) for a float32 factor, so that 10 pixels times 0.7 are 7. It fixes no size."""
    above, below = factor.as_integer_ratio()
    whole = extent * above // below
    if extent * above <= EXACT_INTEGERS:
        return whole
    if whole >= EXACT_INTEGERS // 2:
        return int(np.float32(extent * factor))
    # The product is rounded up to the next whole number from half a unit in the last place below it.
    power = 1 + sum(less(2**k - 1, whole) * 2**k for k in range(23))
    return whole + 1 - less(below * power, ((whole + 1) * below - extent * above) * 2 * EXACT_INTEGERS)


def require_images(*bottoms: Tensor) -> None:
    for x in bottoms:
        require(x.ndim == 4 and 0 not in x.shape[2:], f"a bottom has shape {x.shape}, but must be 4-axis images")
