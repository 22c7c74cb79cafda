"""Functions of numbers, built from the scalar language so that no platform's library has a say.

A call of exp, log, pow or tanh is traced as one node, and `expanded` replaces it by its float32 definition.
Evaluation in float64 skips that step and uses the true function.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from .scalar import (
    FLOAT_MIN,
    Operand,
    Scalar,
    bits,
    constant,
    fma,
    from_bits,
    is_finite,
    maximum,
    minimum,
    node,
    rewrite,
    select,
    to_float,
    to_int,
)

LN2_HIGH = 0.693145751953125  # 15 bits, so that its product with any exponent is exact
LN2_LOW = 1.4286068203094173e-06
LOG2_E = 1.4426950408889634
ROUNDER = 1.5 * 2**23  # adding this leaves the nearest whole number in the low bits
SQRT_HALF_BITS = 0x3F3504F3
TWO_THIRDS = 11184811 / 2**24  # the nearest float32
ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(11)]
# A least-squares fit of erfc(x) e^(x^2) for x from 1 to 4, in powers of 1 / x - 0.625.
ERFC_FIT = [0.305953, 0.38228378, -0.17239751, 0.043781213, 0.023420127, -0.04754536, 0.04271996, -0.019729057]


def exp(x: Operand) -> Scalar:
    return node("exp", "float", constant(x))


def log(x: Operand) -> Scalar:
    return node("log", "float", constant(x))


def tanh(x: Operand) -> Scalar:
    return node("tanh", "float", constant(x))


def power(x: Operand, y: Operand) -> Scalar:
    """x to the y, with C99's special cases. A small whole power is multiplication."""
    x = constant(x)
    if isinstance(y, Scalar) or y not in (-1, 0, 1, 2, 3, 4):
        return node("pow", "float", x, constant(y))
    square = x * x
    return (1 / x, constant(1), x, square, square * x, square * square)[int(y) + 1]


def sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + exp(-x))


def truncate(x: Scalar) -> Scalar:
    return select(abs(x) < 2.0**31, to_float(to_int(x)), x)


def floor(x: Scalar) -> Scalar:
    return select(truncate(x) > x, truncate(x) - 1, truncate(x))


def ceil(x: Scalar) -> Scalar:
    return -floor(-x)


def nearest(x: Scalar) -> Scalar:
    """A tie goes to the even number."""
    below = floor(x)
    is_odd = (to_int(below) & 1).equals(1)
    return select((x - below > 0.5) | ((x - below).equals(0.5) & is_odd), below + 1, below)


def erf(x: Scalar) -> Scalar:
    size = minimum(abs(x), 4.0)  # from where it rounds to 1
    far = fma(-exp(-size * size), polynomial(1 / size - 0.625, ERFC_FIT), 1.0)
    return select(size < 1, x * polynomial(x * x, ERF_SERIES), select(x < 0, -far, far))


def larger(a: Scalar, b: Scalar) -> Scalar:
    """A NaN on either side stays."""
    return select((a < b) | ~b.equals(b), b, a)


def smaller(a: Scalar, b: Scalar) -> Scalar:
    return select((a > b) | ~b.equals(b), b, a)


def hard_sigmoid(x: Scalar, alpha: float, beta: float) -> Scalar:
    return maximum(minimum(fma(x, alpha, beta), 1.0), 0.0)


def hard_swish(x: Scalar) -> Scalar:
    return x * hard_sigmoid(x, 1 / 6, 0.5)


def gelu(x: Scalar) -> Scalar:
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def gelu_by_tanh(x: Scalar) -> Scalar:
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * fma(0.044715, x * x * x, x)))


def log1p(x: Scalar) -> Scalar:
    """ln(1 + x) for finite x. The second term restores what rounding took from 1 + x, which may be all of x."""
    rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded


def softplus(x: Scalar) -> Scalar:
    """ln(1 + e^x), computed so that it cannot overflow."""
    return maximum(x, 0.0) + log1p(exp(-abs(x)))


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """Horner's rule; the constant term comes first."""
    total = constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _exp(x: Scalar, correction: Scalar | None = None) -> Scalar:
    """e^(x + correction) = 2^n e^r, with |r| <= ln(2) / 2."""
    x = minimum(maximum(x, -105.0), 90.0)
    rounded = fma(x, LOG2_E, ROUNDER)
    n = rounded - ROUNDER
    r = fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))
    if correction is not None:
        r = r + correction
    series = polynomial(r, [1 / math.factorial(k) for k in range(8)])
    # Two factors, since 2^n itself may be subnormal or too large.
    biased = bits(rounded) - (0x4B400000 - 254)
    half = biased >> 1
    return series * from_bits(half << 23) * from_bits((biased - half) << 23)


def _add_exactly(large: Scalar, small: Scalar) -> tuple[Scalar, Scalar]:
    total = large + small
    return total, small - (total - large)


def _log_pair(x: Scalar) -> tuple[Scalar, Scalar]:
    """ln(x) for finite x > 0 as a sum of two floats: pow multiplies its error by up to 104.

    With x = 2^e m and s = (m - 1) / (m + 1), it is e ln(2) + 2s + 2s^3/3 + 2s^5/5 + ...
    """
    subnormal = x < FLOAT_MIN
    shifted = bits(select(subnormal, x * 2.0**23, x)) + (0x3F800000 - SQRT_HALF_BITS)
    e = to_float(shifted >> 23) - select(subnormal, 150.0, 127.0)
    m = from_bits((shifted & 0x7FFFFF) + SQRT_HALF_BITS)
    above, below = m - 1, m + 1
    inverse = 1 / below
    s = above * inverse
    s_low = fma(-s, m - (below - 1), fma(-s, below, above)) * inverse
    square = s * s
    cube = s * square
    cube_low = fma(s, fma(s, s, -square), fma(s, square, -cube))
    third = cube * TWO_THIRDS
    rest = cube * polynomial(square, [2 / 3 - TWO_THIRDS, 2 / 5, 2 / 7, 2 / 9, 2 / 11])
    low = fma(cube_low, TWO_THIRDS, fma(cube, TWO_THIRDS, -third)) + 2 * fma(s_low, square, s_low)
    high, lost = _add_exactly(2 * s, third)
    high, also_lost = _add_exactly(e * LN2_HIGH, high)
    return _add_exactly(high, fma(e, LN2_LOW, low + lost + also_lost) + rest)


def _log(x: Scalar) -> Scalar:
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & is_finite(x), _log_pair(x)[0], special)


def _pow(x: Scalar, y: Scalar) -> Scalar:
    base = abs(x)
    high, low = _log_pair(base)
    high = select((base > 0) & is_finite(base), high, select(base.equals(0), -math.inf, base))
    product = y * high
    correction = select(abs(product) < 128, fma(y, low, fma(y, high, -product)), 0.0)
    size = select(base.equals(1), 1.0, _exp(product, correction))
    whole = (abs(y) >= 2.0**24) | to_float(to_int(y)).equals(y)
    odd = whole & (to_int(y) & 1).equals(1)
    signed = select(odd & (bits(x) < 0), -size, size)
    return select(y.equals(0), 1.0, select((x < 0) & is_finite(x) & ~whole, math.nan, signed))


def _tanh_series(terms: int) -> list[float]:
    """The coefficients of x, x^3, x^5, ..., from tanh' = 1 - tanh^2."""
    found = [Fraction(1)]
    for k in range(1, terms):
        found.append(-sum((found[i] * found[k - 1 - i] for i in range(k)), Fraction(0)) / (2 * k + 1))
    return [float(coefficient) for coefficient in found]


def _tanh(x: Scalar) -> Scalar:
    size = abs(x)
    square = size * size
    near = fma(size * square, polynomial(square, _tanh_series(10)[1:]), size)
    far = 1 - 2 / (_exp(2 * size) + 1)
    return from_bits(bits(select(size < 0.625, near, far)) | (bits(x) & -(2**31)))


DEFINITIONS: dict[str, Callable[..., Scalar]] = {"exp": _exp, "log": _log, "pow": _pow, "tanh": _tanh}


@functools.lru_cache(maxsize=1024)
def expanded(roots: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
    return rewrite(roots, lambda n: DEFINITIONS[n.op](*n.args) if n.op in DEFINITIONS else n)
