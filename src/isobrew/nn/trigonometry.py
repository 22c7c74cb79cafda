"""The circular and hyperbolic functions and their inverses, as OpenCV's layers and YOLO's CIoU compute them.

Those layers' bits rest on these short float32 formulas. New code takes the more accurate `circular` and `hyperbolic`.
"""

import math

from isobrew.ir.functions import exp, log, log1p, polynomial
from isobrew.ir.scalar import Scalar, constant, fma, is_finite, multiply_high, select, sqrt, to_float, to_int

HALF_PI = (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15)  # three floats that add up to it
TURNS = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410  # 2^192 / (2 pi)
LARGE = 2.0**15  # from here on, 256 times a float is a whole number


def _within_a_turn(size: Scalar) -> Scalar:
    """A large angle less its whole turns. It is m * 256^k, and only 64 bits of 256^k / (2 pi) bear on the rest."""
    whole, high, low = size, constant(0, "int"), constant(0, "int")
    for k in range(-1, 14):
        applies, window = size >= 2.0 ** (23 + 8 * k), TURNS >> (128 - 8 * k)
        whole = select(applies, size * 256.0**-k, whole)
        high, low = select(applies, window >> 32, high), select(applies, window, low)
    return to_float(to_int(whole) * high + multiply_high(to_int(whole), low)) * (2 * math.pi / 2**32)


def _sine(size: Scalar, quarters: int) -> Scalar:
    """sin(size + quarters * pi / 2), for a size that is not negative."""
    rest = select(size < LARGE, size, select(is_finite(size), _within_a_turn(size), math.nan))
    count = to_float(to_int(fma(rest, 2 / math.pi, select(rest < 0, -0.5, 0.5))))
    for part in HALF_PI:
        rest = fma(count, -part, rest)
    even, odd = ([(-1) ** k / math.factorial(2 * k + first) for k in range(6)] for first in (0, 1))
    quadrant = to_int(count) + quarters
    y = select((quadrant & 1).equals(0), rest * polynomial(rest * rest, odd), polynomial(rest * rest, even))
    return select((quadrant & 2).equals(0), y, -y)


def _odd(x: Scalar, for_size: Scalar) -> Scalar:
    return select(x < 0, -for_size, for_size)


def sin(x: Scalar) -> Scalar:
    return _odd(x, _sine(abs(x), 0))


def cos(x: Scalar) -> Scalar:
    return _sine(abs(x), 1)


def atan(x: Scalar) -> Scalar:
    ratio = select(abs(x) > 1, 1 / abs(x), abs(x))
    half = ratio / (1 + sqrt(fma(ratio, ratio, 1.0)))  # the tangent of half the angle
    angle = half * polynomial(half * half, [2 * (-1) ** k / (2 * k + 1) for k in range(10)])
    return _odd(x, select(abs(x) > 1, math.pi / 2 - angle, angle))


def cosine_from(sine: Scalar) -> Scalar:
    return sqrt((1 - sine) * (1 + sine))


def asin(x: Scalar) -> Scalar:
    return atan(x / cosine_from(x))


def acos(x: Scalar) -> Scalar:
    return 2 * atan(sqrt((1 - x) / (1 + x)))


def cosh(x: Scalar) -> Scalar:
    root = exp(abs(x) / 2)  # e^x itself overflows sooner than the result
    return fma(root, root / 2, 0.5 / root / root)


def sinh(x: Scalar) -> Scalar:
    root, near = exp(abs(x) / 2), x * polynomial(x * x, [1 / math.factorial(2 * k + 1) for k in range(6)])
    return select(abs(x) < 1, near, _odd(x, fma(root, root / 2, -0.5 / root / root)))


def _unless_large(x: Scalar, y: Scalar) -> Scalar:
    """Both inverses tend to ln(2x), and their squares would overflow."""
    return select(x > LARGE, log(x) + 0.6931471805599453, y)


def asinh(x: Scalar) -> Scalar:
    return _odd(x, _unless_large(abs(x), log1p(abs(x) + x * x / (1 + sqrt(fma(x, x, 1.0))))))


def acosh(x: Scalar) -> Scalar:
    return select(x < 1, math.nan, _unless_large(x, log1p(x - 1 + sqrt((x - 1) * (x + 1)))))


def atanh(x: Scalar) -> Scalar:
    return _odd(x, select(abs(x).equals(1), math.inf, log1p(2 * abs(x) / (1 - abs(x))) / 2))
