"""What is made of uniform draws from [0, 1)."""

import numpy as np

from isobrew.ir.types import Array


def between(draws: Array, low: Array | float, high: Array | float) -> Array:
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    return np.asarray(low + draws * (high - low))


def one_of(draws: Array, choices: Array | int) -> Array:
    """A whole number in [0, choices). The product is exact in float64."""
    return np.asarray(draws.astype(np.float64) * choices, np.intp)
