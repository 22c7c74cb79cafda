"""Edge values of every type, and what docs/operators.md says of them, in Python's own integers."""

import math
from fractions import Fraction

import numpy as np

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
REALS = [np.dtype(f"f{size}") for size in (2, 4, 8)]
TYPES = [np.dtype(bool), *INTEGERS, *REALS]


def wrap(numbers, dtype):
    return np.array(np.array(numbers, object) % 2**64, np.uint64).astype(dtype)


def edges(dtype):
    """In ascending order, with NaN last. They include ties, and numbers that rounding twice would get wrong."""
    if dtype.kind == "b":
        return np.array([False, True])
    whole = [0, 2, 3, 5, 63, 100, 2049, 2051, 65504, 65519, 65520, 2**60 + 2**36 + 1, 2**63 + 2**39 + 1, 2**63 + 1025]
    whole += [2**power + step for power in (3, 4, 5, 6, 7, 8, 15, 16, 24, 31, 32, 53, 63) for step in (-1, 0, 1)]
    if dtype.kind != "f":
        return np.unique(wrap([sign * n for n in (1, *whole) for sign in (1, -1)], dtype))
    tiny = [2.0**-25, 2.0**-25 + 2.0**-70, 3 * 2.0**-25, 2.0**-14 - 2.0**-25, 2.0**-14, 1e-45, 1e-38, 5e-324, 1e-310]
    sizes = np.array(
        [*whole, *tiny, 0.1, 0.5, 1, 1.5, 2.5, 300.9, 2049 + 2.0**-30, 2.0**64, 3.4e38, 1e300, np.inf], "f8"
    )
    with np.errstate(over="ignore"):
        return np.append(np.unique(np.append(sizes, -sizes).astype(dtype)), np.array([-0.0, np.nan], dtype))


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))]


def assert_identical(got, expected, what=""):
    """The same type and bits, with all NaNs as one."""
    np.testing.assert_array_equal(got, expected, what, strict=True)
    np.testing.assert_array_equal(np.signbit(got) & (got == 0), np.signbit(expected) & (got == 0), what)


def assert_all_same(found, expected):
    for pair in zip(found, expected, strict=True):
        assert_identical(*pair)


def each(function, dtype, *arrays):
    return wrap(np.frompyfunc(function, len(arrays), 1)(*(array.astype(object) for array in arrays)), dtype)


def quotient(a, b):
    return b and int(Fraction(a, b))


def fmod(a, b):
    return b and a - quotient(a, b) * b


def mod(a, b):
    return b and a % b


def left_shift(a, count):
    return a << count if 0 <= count < 64 else 0


def right_shift(a, count):
    return a >> (count if 0 <= count < 64 else 64)


def power(a, b):
    return pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0


@np.errstate(all="ignore")
def cast(array, dtype):
    if array.dtype.kind == "f" and dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if dtype.itemsize < 4:
            return each(lambda x: int(x) if abs(x) < 2**31 else 0, dtype, array)
        return each(lambda x: 0 if math.isnan(x) else int(min(max(x, low), high)), dtype, array)
    if array.dtype.kind in "iu" and dtype.kind == "f":  # rounded here, since some platforms' casts round twice
        steps = [(n, 2 ** max(n.bit_length() - np.finfo(dtype).nmant - 1, 0)) for n in array.tolist()]
        array = np.array([float(round(Fraction(n, step)) * step) for n, step in steps])
    return array.astype(dtype)
