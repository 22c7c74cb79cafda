"""Digests by which two runs can be compared."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from .ir.types import Array

QUIET_NANS = {2: 0x7E00, 4: 0x7FC00000, 8: 0x7FF8000000000000}  # by a float's bytes


def typed_digest(arrays: Iterable[Array]) -> str:
    """SHA-256 of the arrays' little-endian bits, each in its own type and in row-major order, with all NaNs as one."""
    hasher = hashlib.sha256()
    for array in arrays:
        bits = array.ravel().view(f"u{array.itemsize}")
        if array.dtype.kind == "f":
            bits = np.where(np.isnan(array.ravel()), bits.dtype.type(QUIET_NANS[array.itemsize]), bits)
        hasher.update(bits.astype(f"<u{array.itemsize}").data)
    return hasher.hexdigest()


def digest(arrays: Iterable[ArrayLike]) -> str:
    """Of the arrays as float32."""
    return typed_digest(np.asarray(array, np.float32) for array in arrays)
