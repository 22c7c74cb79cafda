"""Axes and extents."""

import math

from isobrew.errors import require
from isobrew.ir.tensor import Shape

EXACT_INTEGERS = 2**24  # a float32 holds every whole number up to this


def axis_of(shape: Shape, axis: int, field_name: str = "axis") -> int:
    """An axis that may count from the end, as an index."""
    require(-len(shape) <= axis < len(shape), f"{field_name} {axis} is out of range for shape {shape}")
    return axis % len(shape)


def count(shape: Shape, start: int = 0, stop: int | None = None) -> int:
    return math.prod(shape[start:stop])
