"""Conversions between all the types, each with a result for every value. docs/operators.md states them."""

from . import primitives
from .half import from_half, to_half
from .integers import magnitude
from .scalar import BITS, Scalar, constant, convert, maximum, minimum, select, to_int, truncated, wrapped
from .tensor import Tensor
from .types import BOOL, FLOAT16, FLOAT32, KINDS, UINT32, UINT64, DType, Kind


def converted(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else primitives.map(lambda element: cast(element, x.dtype, dtype), x, dtype=dtype)


def cast(x: Scalar, old: DType, new: DType) -> Scalar:
    if old == new:
        return x
    if old == FLOAT16:
        return cast(from_half(x), FLOAT32, new)
    if new == FLOAT16:  # an integer that float32 would round is infinite either way
        return to_half(x if old.kind == "f" else cast(x, old, FLOAT32))
    if new == BOOL:
        return ~x.equals(0)
    kind = KINDS[new]
    if old == BOOL:
        return select(x, constant(1, kind), 0)
    if old.kind == "f":
        return convert(x, kind) if new.kind == "f" else _real_to_integer(x, new)
    if old == UINT32 and kind != "int":
        x = convert(x, "long") & 0xFFFFFFFF
    return _integer_to_real(x, old, kind) if new.kind == "f" else wrapped(convert(x, kind), new)


def _integer_to_real(x: Scalar, dtype: DType, kind: Kind) -> Scalar:
    """Rounds once, although some compilers take a long to a float by way of a double."""
    if dtype.itemsize < 8 or (kind == "double" and dtype.kind == "i"):
        return convert(x, kind)
    # Of the bits that are dropped, rounding needs to know only whether any was set.
    size, dropped = magnitude(x, dtype), 1 if kind == "double" else 11
    short = (size >> dropped) | minimum(size & (2**dropped - 1), 1)
    fits = (size >> 64 - dropped).equals(0)
    rounded = convert(select(fits, size, short), kind)
    rounded = select(fits, rounded, rounded * 2.0**dropped)
    return rounded if dtype.kind == "u" else select(x < 0, -rounded, rounded)


def _saturated(x: Scalar, kind: Kind) -> Scalar:
    end = 2 ** (BITS[kind] - 1)
    return select(x >= end, end - 1, select(x.equals(x), truncated(x, kind), 0))


def _real_to_integer(x: Scalar, dtype: DType) -> Scalar:
    if dtype.itemsize < 4:
        return wrapped(to_int(x), dtype)
    if dtype == UINT32:
        return convert(minimum(maximum(_saturated(x, "long"), 0), 2**32 - 1), "int")
    if dtype == UINT64:
        return select(x >= 2**63, _saturated(x - 2**63, "long") ^ 2**63, maximum(_saturated(x, "long"), 0))
    return _saturated(x, KINDS[dtype])
