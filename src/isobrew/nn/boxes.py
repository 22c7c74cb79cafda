"""Boxes as rows of xmin, ymin, xmax and ymax, on the host."""

import numpy as np

from isobrew.ir.evaluate import compute
from isobrew.ir.functions import exp
from isobrew.ir.types import Array

LAST_PIXEL = np.array([0, 0, 1, 1], np.float32)  # added to inclusive corners, it gives a box's outline


def clipped(boxes: Array, limits: Array | float) -> Array:
    return np.where(boxes < 0, 0, np.where(boxes > limits, limits, boxes))


def grid_cells(height: int, width: int) -> Array:
    """The x and y of each cell, in shape (height, width, 2)."""
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1)


def decoded(deltas: Array, centres: Array, sizes: Array) -> Array:
    """The boxes that anchors become: two deltas move the centre, in sizes, and two are logarithms of growth."""
    centres, reach = deltas[:, :2] * sizes + centres, compute(exp, deltas[:, 2:]) * sizes / 2
    return np.hstack([centres - reach, centres + reach])
