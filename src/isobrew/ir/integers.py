"""Integer operations that depend on the type, each with a result for all operands. docs/operators.md states them."""

from .scalar import BITS, Scalar, constant, divide_unsigned, select
from .types import DType


def in_order(x: Scalar, dtype: DType) -> Scalar:
    """x such that `<` orders it, which for a uint32 or a uint64 is with its top bit flipped. It is its own inverse."""
    return x ^ (1 << 8 * dtype.itemsize - 1) if dtype.kind == "u" and dtype.itemsize >= 4 else x


def magnitude(x: Scalar, dtype: DType) -> Scalar:
    """Read as unsigned, it is right for the lowest integer too."""
    return x if dtype.kind == "u" else abs(x)


def quotient(a: Scalar, b: Scalar, dtype: DType) -> Scalar:
    """Rounds towards zero. A divisor of 0 gives 0."""
    size = select(b.equals(0), 0, divide_unsigned(magnitude(a, dtype), magnitude(b, dtype)))
    return size if dtype.kind == "u" else select((a ^ b) < 0, -size, size)


def remainder(a: Scalar, b: Scalar, dtype: DType, floors: bool) -> Scalar:
    """It has the sign of the divisor if the quotient `floors`, and else of the dividend. A divisor of 0 gives 0."""
    rest = select(b.equals(0), 0, a - quotient(a, b, dtype) * b)
    return select(((rest ^ b) < 0) & ~rest.equals(0), rest + b, rest) if floors and dtype.kind == "i" else rest


def shifted(x: Scalar, count: Scalar, dtype: DType, left: bool) -> Scalar:
    """A negative count, or one of the width or more, shifts every bit out. A signed right shift brings the sign in."""
    width = 8 * dtype.itemsize
    fits, count = (count >= 0) & (count < width), count & (width - 1)
    if left or dtype.kind == "u":
        return select(fits, x << count if left else x >> count, 0)
    sign = -(x >> BITS[x.kind] - 1)
    return select(fits, (x ^ sign) >> count, 0) ^ sign


def integer_power(x: Scalar, y: Scalar, y_type: DType) -> Scalar:
    """By squaring, for a signed x. A negative power is the reciprocal rounded towards zero, and 0 for x = 0."""
    result, square = constant(1, x.kind), x
    for bit in range(8 * y_type.itemsize):
        result, square = select((y & (1 << bit)).equals(0), result, result * square), square * square
    return result if y_type.kind == "u" else select((y < 0) & ~abs(x).equals(1), 0, result)
