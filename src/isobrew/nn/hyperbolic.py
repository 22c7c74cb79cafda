"""sinh, cosh, their inverses and atanh, e^x - 1 and ln(1 + x), within 2 ulp for every float and double."""

import math

from isobrew.ir.formats import FORMATS
from isobrew.ir.functions import LOG2_E, log_pair, nearest, operation, polynomial, with_sign_of
from isobrew.ir.pairs import Pair, choose
from isobrew.ir.scalar import Scalar, bits, fma, from_bits, is_finite, maximum, minimum, select, truncated

LARGE = 2.0**28  # from here on, the 1 in x^2 + 1 does not count
NEGLIGIBLE = 100  # 1 counts for nothing beside 2^100


def _power_of_two(n: Scalar) -> Scalar:
    form = FORMATS[n.kind]
    return from_bits((truncated(n, bits(n).kind) + form.bias) << form.fraction_bits)


def _times_power_of_two(x: Scalar, n: Scalar) -> Scalar:
    """In two factors, since 2^n itself may be too large."""
    half = nearest(n * 0.5)
    return x * _power_of_two(half) * _power_of_two(n - half)


def _exponential(x: Scalar) -> tuple[Scalar, Pair]:
    """n and p with e^x = 2^n (1 + p), and |p| < 0.42."""
    form = FORMATS[x.kind]
    x = minimum(maximum(x, -50.0), form.exp_range[1])
    n = nearest(x * LOG2_E)
    r = Pair.sum(fma(n, -form.ln2_high, x), n * -form.ln2_low)
    series = polynomial(r.high, [1 / math.factorial(k) for k in range(3, form.exp_terms + 1)])
    square = Pair.product(r.high, r.high)
    return n, r + square.scaled(0.5) + r.high * fma(square.high, series, r.low)


def _unless_tiny(x: Scalar, y: Scalar, order: int) -> Scalar:
    """x itself, where the next term of the series, of relative size x^order, is below its last place."""
    return select(abs(x) < 2.0 ** -((FORMATS[x.kind].fraction_bits + 3) // order), x, y)


def expm1(x: Scalar) -> Scalar:
    n, p = _exponential(x)
    y = p + Pair.sum(-_power_of_two(-minimum(n, NEGLIGIBLE)), 1.0)
    return _unless_tiny(x, _times_power_of_two(y.high, n), 1)


@operation
def sinh(x: Scalar) -> Scalar:
    """2^(n - 1) (p + (1 - q) + q p / (1 + p)) with q = 4^-n, in which nothing cancels."""
    n, p = _exponential(abs(x))
    q = _power_of_two(-minimum(2 * n, NEGLIGIBLE))
    y = p + Pair.sum(-q, 1.0) + (p / (p + 1.0)).scaled(q)
    return _unless_tiny(x, with_sign_of(x, _times_power_of_two(y.high, n - 1)), 2)


@operation
def cosh(x: Scalar) -> Scalar:
    n, p = _exponential(abs(x))
    q = _power_of_two(-minimum(2 * n, NEGLIGIBLE))
    return _times_power_of_two((p + 1.0 + Pair.of(q) / (p + 1.0)).high, n - 1)


def _log(x: Pair) -> Pair:
    """For a finite x > 0."""
    share = x.low / x.high
    return Pair(*log_pair(x.high)) + fma(-0.5 * share, share, share)


def log1p(x: Scalar) -> Scalar:
    y = select(x > -1, _log(Pair.sum(x, 1.0)).high, select(x.equals(-1), -math.inf, math.nan))
    return _unless_tiny(x, select(x.equals(math.inf), x, y), 1)


def _area(x: Scalar, sign: float) -> Scalar:
    """ln(x + sqrt(x^2 + sign)), which tends to ln(x) + ln(2)."""
    form, is_large = FORMATS[x.kind], x > LARGE
    y = _log(choose(is_large, Pair.of(x), (Pair.product(x, x) + sign).sqrt() + x))
    return select(is_finite(x), choose(is_large, y + form.ln2_high + form.ln2_low, y).high, x)


@operation
def asinh(x: Scalar) -> Scalar:
    return _unless_tiny(x, with_sign_of(x, _area(abs(x), 1.0)), 2)


@operation
def acosh(x: Scalar) -> Scalar:
    return select(x < 1, math.nan, _area(x, -1.0))


@operation
def atanh(x: Scalar) -> Scalar:
    y = 0.5 * _log(Pair.sum(abs(x), 1.0) / Pair.sum(-abs(x), 1.0)).high
    return _unless_tiny(x, with_sign_of(x, select(abs(x) < 1, y, select(abs(x).equals(1), math.inf, math.nan))), 2)
