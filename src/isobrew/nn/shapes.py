"""Axes and extents."""

import math

from isobrew.errors import require
from isobrew.ir.tensor import Shape, Tensor
from isobrew.limits import MAX_ELEMENTS

EXACT_INTEGERS = 2**24  # a float32 holds every whole number up to this


def axis_of(shape: Shape, axis: int, field_name: str = "axis") -> int:
    """An axis that may count from the end, as an index."""
    require(-len(shape) <= axis < len(shape), f"{field_name} {axis} is out of range for shape {shape}")
    return axis % len(shape)


def count(shape: Shape, start: int = 0, stop: int | None = None) -> int:
    return math.prod(shape[start:stop])


def checked_shape(shape: Shape) -> Shape:
    require(
        all(n >= 0 for n in shape) and math.prod(n or 1 for n in shape) <= MAX_ELEMENTS,
        f"an array cannot have shape {shape}",
    )
    return shape


def require_images(*bottoms: Tensor) -> None:
    for x in bottoms:
        require(x.ndim == 4 and 0 not in x.shape[2:], f"a bottom has shape {x.shape}, but must be 4-axis images")
