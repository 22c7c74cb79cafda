"""sin, cos, tan and their inverses, within 2 ulp for every float and double. Special cases are C99's."""

import math
from fractions import Fraction

from isobrew.ir.formats import FORMATS
from isobrew.ir.functions import operation, polynomial, with_sign_of
from isobrew.ir.pairs import Pair, choose
from isobrew.ir.scalar import BITS, Scalar, bits, constant, convert, fma, is_finite, minimum, multiply_high, select

PI_BITS = 1400  # of its fraction: the largest double's exponent, and a window of three words


def _arccotangent(n: int) -> int:
    """atan(1 / n) times 2^PI_BITS."""
    return sum((-1) ** k * (2**PI_BITS // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(PI_BITS // 4))


PI = Fraction(16 * _arccotangent(5) - 4 * _arccotangent(239), 2**PI_BITS)  # Machin's formula


def _high_product(a: Scalar, b: Scalar) -> Scalar:
    """The upper word of an unsigned product."""
    if a.kind == "int":
        return multiply_high(a, b)
    (a_high, a_low), (b_high, b_low) = ((n >> 32, n & 0xFFFFFFFF) for n in (a, b))
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & 0xFFFFFFFF) >> 32)


def _window(exponent: Scalar, size: Scalar) -> list[Scalar]:
    """The first three words of the fraction of 2^e / (2 pi), where 2^e is a unit in the last place of the size."""
    form, width = FORMATS[size.kind], BITS[exponent.kind]
    first_bit = exponent - (form.bias + form.fraction_bits - width)  # the table starts with a word of zeros
    starts = range((form.bias - form.fraction_bits) // width + 2)
    table = [constant(math.floor(2 ** (width * k) / (2 * PI)), exponent.kind) for k in range(len(starts) + 3)]
    words = table[:4]
    for start in starts[1:]:
        words = [select(first_bit >= start * width, table[start + k], word) for k, word in enumerate(words)]
    shift = first_bit & (width - 1)
    return [(words[k] << shift) | (words[k + 1] >> 1 >> (width - 1 - shift)) for k in range(3)]


def _reduced(size: Scalar) -> tuple[Scalar, Pair]:
    """n and r with size = n pi / 2 + r and |r| <= pi / 4, by Payne and Hanek's method. n is right modulo 4."""
    point, width = FORMATS[size.kind].fraction_bits, BITS[bits(size).kind]
    digits = (bits(size) & (2**point - 1)) | 2**point
    first, second, third = _window(bits(size) >> point, size)
    # The fraction of a turn, in two words. An eighth more makes its first two bits the nearest quarter.
    addend = _high_product(digits, third)
    low = digits * second + addend
    carry = (addend & ~low | digits * second & (addend | ~low)) >> width - 1
    high = digits * first + _high_product(digits, second) + carry + 2 ** (width - 3)
    # The other bits, in three pieces that are each exact as a real.
    piece = (2 * width - 1) // 3
    spare = width - 2 - piece
    top = ((high >> spare) & (2**piece - 1)) - 2 ** (piece - 1)
    middle = (high & (2**spare - 1)) << piece - spare | low >> width - piece + spare
    bottom = low & (2 ** (width - piece + spare) - 1)
    quarters = Pair.ordered_sum(convert(top, size.kind) * 2.0**-piece, convert(middle, size.kind) * 4.0**-piece)
    quarters = Pair.ordered_sum(quarters.high, fma(convert(bottom, size.kind), 2.0 ** (2 - 2 * width), quarters.low))
    is_small = size < 0.78
    rest = choose(is_small, Pair.of(size), quarters * Pair.nearest(PI / 2, size.kind))
    return select(is_small, 0, high >> width - 2), rest


def _sine_and_cosine(r: Pair) -> tuple[Pair, Pair]:
    """For |r| <= pi / 4, by Taylor's series."""
    x, terms = r.high, range(2, 9 if r.high.kind == "double" else 6)
    square = Pair.product(x, x)
    odd = polynomial(square.high, [-1 / 6, *((-1) ** k / math.factorial(2 * k + 1) for k in terms)])
    even = polynomial(square.high, [(-1) ** k / math.factorial(2 * k) for k in terms])
    head = Pair.ordered_sum(constant(1, x.kind), -0.5 * square.high)
    tail = fma(square.high * square.high, even, fma(-x, r.low, fma(-0.5, square.low, head.low)))
    return Pair.ordered_sum(x, fma(x * square.high, odd, r.low * head.high)), Pair.ordered_sum(head.high, tail)


def _sine(size: Scalar, quarters: int) -> Scalar:
    """sin(size + quarters * pi / 2)."""
    n, r = _reduced(size)
    y = choose(((n + quarters) & 1).equals(0), *_sine_and_cosine(r)).high
    return select(is_finite(size), select(((n + quarters) & 2).equals(0), y, -y), math.nan)


@operation
def sin(x: Scalar) -> Scalar:
    return with_sign_of(x, _sine(abs(x), 0))


@operation
def cos(x: Scalar) -> Scalar:
    return _sine(abs(x), 1)


@operation
def tan(x: Scalar) -> Scalar:
    n, r = _reduced(abs(x))
    (sine, cosine), is_even = _sine_and_cosine(r), (n & 1).equals(0)
    y = (choose(is_even, sine, -cosine) / choose(is_even, cosine, sine)).high
    return select(is_finite(x), with_sign_of(x, y), math.nan)


def _angle(rise: Pair, run: Pair) -> Pair:
    """atan(rise / run), neither being negative: the nearest multiple of pi / 4, and Taylor's series for the rest."""
    kind, is_steep = rise.high.kind, rise.high > run.high
    short, long = choose(is_steep, run, rise), choose(is_steep, rise, run)
    is_middle = short.high > long.high * (math.sqrt(2) - 1)
    t = choose(is_middle, short - long, short) / choose(is_middle, short + long, long)
    square, terms = t.high * t.high, range(1, 22 if kind == "double" else 10)
    series = polynomial(square, [(-1) ** k / (2 * k + 1) for k in terms])
    rest = Pair.ordered_sum(t.high, fma(t.high * square, series, fma(-square, t.low, t.low)))
    eighths = select(is_middle, 1.0, select(is_steep, 2.0, 0.0))
    return Pair.nearest(PI / 4, kind).scaled(eighths) + choose(is_steep, -rest, rest)


@operation
def atan(x: Scalar) -> Scalar:
    return with_sign_of(x, _angle(Pair.of(minimum(abs(x), 2.0**60)), Pair.of(constant(1, x.kind))).high)


def _other_leg(x: Scalar) -> Pair:
    """sqrt(1 - x^2)."""
    return (-Pair.product(x, x) + 1.0).sqrt()


@operation
def asin(x: Scalar) -> Scalar:
    return with_sign_of(x, _angle(Pair.of(abs(x)), _other_leg(x)).high)


@operation
def acos(x: Scalar) -> Scalar:
    angle = _angle(_other_leg(x), Pair.of(abs(x)))
    return choose(x < 0, Pair.nearest(PI, x.kind) - angle, angle).high
