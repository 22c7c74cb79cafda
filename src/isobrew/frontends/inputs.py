"""Gives what a caller hands in the type of the input that it is for."""

from typing import Any

import numpy as np

from isobrew.errors import InputError
from isobrew.ir.types import DType


def converted(array: Any, dtype: DType, name: str) -> Any:
    """A GPU's array stays where it is."""
    if array.dtype.kind not in "biuf":
        raise InputError(f'input "{name}" must hold real numbers, not {array.dtype}')
    return exactly(array, dtype, name)


def exactly(array: Any, dtype: DType, name: str) -> Any:
    """Floats are rounded. Integers, which may be Python's, keep their values or are refused."""
    if dtype.kind != "f" and array.size and not np.can_cast(array.dtype, dtype):
        with np.errstate(invalid="ignore"):
            if array.dtype.kind not in "iu" and not np.all(array % 1 == 0):
                raise InputError(f'input "{name}" is of type {dtype}, so it must hold whole numbers')
        if dtype.kind != "b":  # for which all but 0 is true
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            for extreme in int(array.min()), int(array.max()):  # Python's integers compare exactly
                if not low <= extreme <= high:
                    raise InputError(
                        f'input "{name}" is of type {dtype}, so it must hold whole numbers from {low} to {high},'
                        f" not {extreme}"
                    )
    return array.astype(dtype, order="C", copy=False)
