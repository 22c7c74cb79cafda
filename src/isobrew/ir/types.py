"""The types of values, and the kinds of number that the scalar language computes them in."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Real: TypeAlias = type[np.floating[Any]]  # what holds a float32 value: itself, or float64 to measure rounding
Kind = Literal["bool", "int", "long", "float", "double"]

BOOL, INT32, INT64, FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("?", "i4", "i8", "f2", "f4", "f8"))
INT16, UINT32, UINT64 = map(np.dtype, ("i2", "u4", "u8"))
DTYPES: dict[Kind, DType] = {"bool": BOOL, "int": INT32, "long": INT64, "float": FLOAT32, "double": FLOAT64}
# A narrow integer is widened as it is loaded. A uint32, a uint64 and a float16 are loaded as their bits.
KINDS: dict[DType, Kind] = {dtype: kind for kind, dtype in DTYPES.items()}
KINDS |= {np.dtype(code): "long" if code == "u8" else "int" for code in ("i1", "i2", "u1", "u2", "u4", "u8", "f2")}


def limits(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == BOOL else (-math.inf, math.inf)


def held_as(dtype: DType, real: Real) -> DType:
    return np.dtype(real) if dtype == FLOAT32 else dtype
