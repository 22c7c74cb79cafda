"""The exact remainder of two real numbers."""

import math

from .functions import truncate
from .integers import remainder
from .scalar import Scalar, bits, constant, convert, fma, from_bits, is_finite, maximum, select, sign, truncated
from .types import UINT64


def real_remainder(a: Scalar, b: Scalar, floors: bool) -> Scalar:
    """It has the sign of the divisor if the quotient `floors`, and else of the dividend."""
    rest, side = (_of_doubles if a.kind == "double" else _of_floats)(a, b), sign(b if floors else a)
    return select(rest * side < 0, fma(abs(b), side, rest), abs(rest) * side)


def _of_floats(rest: Scalar, b: Scalar) -> Scalar:
    for _ in range(6):  # each round is exact, and takes 23 bits or more off the quotient
        rest = select(abs(rest) < abs(b), rest, fma(-truncate(rest / b), b, rest))
    return rest


def _of_doubles(a: Scalar, b: Scalar) -> Scalar:
    """With a = m 2^e and b = n 2^f, it is (m 2^(e - f) mod n) 2^f. The power is found by squaring."""
    (m, e), (n, f) = _parts(a), _parts(b)
    power = constant(1, "long")
    for bit in reversed(range(11)):
        power = _product_modulo(power, power << (((e - f) >> bit) & 1), n)
    size = convert(_product_modulo(m, power, n), "double") * 2.0**-52 * from_bits(f << 52)
    rest = select(is_finite(a) & (abs(b) > 0), select(a < 0, -size, size), math.nan)
    return select(abs(a) < abs(b), a, rest)


def _parts(x: Scalar) -> tuple[Scalar, Scalar]:
    """A double's significand as a whole number, and its biased exponent."""
    exponent = maximum(bits(abs(x)) >> 52, 1)
    return bits(abs(x)) - ((exponent - 1) << 52), exponent


def _product_modulo(a: Scalar, b: Scalar, n: Scalar) -> Scalar:
    """Doubles give the quotient to within a few units, so what is left fits in 64 bits although the product wraps."""
    estimate = truncated(convert(a, "double") * convert(b, "double") / convert(n, "double"), "long")
    return remainder(a * b - (estimate - 16) * n, n, UINT64, floors=False)
