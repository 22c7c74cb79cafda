"""Gives what a caller hands in the type of the input that it is for."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from isobrew.errors import InputError
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.types import Array, DType

from .graph import Container

EXACT_IN_FLOAT64 = 2**53


def as_array(given: Any, dtype: DType, name: str) -> Array:
    """On the host."""
    if isinstance(given, Mapping):
        raise InputError("give a dict of inputs as model(**inputs)")
    if isinstance(given, str | os.PathLike):
        raise InputError(f'input "{name}" must hold real numbers, not the name of a file')
    try:
        array = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise InputError(f'input "{name}" is not an array: {error}') from None
    # NumPy makes floats of a list that mixes signed and unsigned 64-bit integers, or integers and floats.
    is_list_of_floats = isinstance(given, list | tuple) and array.dtype.kind == "f"
    if is_list_of_floats and dtype.kind in "iu" and (abs(array) >= EXACT_IN_FLOAT64).any():
        return np.asarray(exactly(np.asarray(given, object), dtype, name))
    return np.asarray(converted(array, dtype, name))


@default_float_mode()
def as_contents(given: Any, container: Container, name: str) -> Array | list[Array] | None:
    if given is None and container.is_optional:
        return None
    if not container.is_sequence:
        return as_array(given, container.storage.held, name)
    if not isinstance(given, list | tuple):
        raise InputError(f'input "{name}" is a sequence, so it takes a list of arrays')
    return [as_array(each, container.storage.held, name) for each in given]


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
