"""Functions of numbers, built from the scalar language so that no platform's library has a say.

A call of exp, log, pow or tanh is traced as one node, and `expanded` replaces it by its definition.
The float64 device skips that step and uses the true function.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from .formats import ERFC_FIT, ERFC_FIT_64, FORMATS
from .half import CONVERSIONS
from .scalar import (
    Operand,
    Scalar,
    bits,
    constant,
    convert,
    fma,
    from_bits,
    is_finite,
    maximum,
    minimum,
    node,
    reals,
    rewrite,
    select,
    truncated,
)

LOG2_E = 1.4426950408889634


def _call(name: str, *operands: Operand) -> Scalar:
    args = reals(*operands)
    return node(name, args[0].kind, *args)


def exp(x: Operand) -> Scalar:
    return _call("exp", x)


def log(x: Operand) -> Scalar:
    return _call("log", x)


def tanh(x: Operand) -> Scalar:
    return _call("tanh", x)


def power(x: Operand, y: Operand) -> Scalar:
    """x to the y, with C99's special cases. A small whole power is multiplication."""
    if isinstance(y, Scalar) or y not in (-1, 0, 1, 2, 3, 4):
        return _call("pow", x, y)
    (x,) = reals(x)
    square = x * x
    return (1 / x, constant(1, x.kind), x, square, square * x, square * square)[int(y) + 1]


def sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + exp(-x))


def _whole_part(x: Scalar) -> Scalar:
    return truncated(x, "long" if x.kind == "double" else "int")


def truncate(x: Scalar) -> Scalar:
    return select(abs(x) < 2.0 ** (63 if x.kind == "double" else 31), convert(_whole_part(x), x.kind), x)


def floor(x: Scalar) -> Scalar:
    return select(truncate(x) > x, truncate(x) - 1, truncate(x))


def ceil(x: Scalar) -> Scalar:
    return -floor(-x)


def nearest(x: Scalar) -> Scalar:
    """A tie goes to the even number."""
    below = floor(x)
    is_odd = (_whole_part(below) & 1).equals(1)
    return select((x - below > 0.5) | ((x - below).equals(0.5) & is_odd), below + 1, below)


def erf(x: Scalar) -> Scalar:
    terms = range(FORMATS[x.kind].erf_terms)
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in terms]
    size = minimum(abs(x), 6.0 if x.kind == "double" else 4.0)  # from where it rounds to 1
    if x.kind == "double":
        scaled = polynomial((size - 2.5) / (size + 2.5), ERFC_FIT_64)
    else:
        scaled = polynomial(1 / size - 0.625, ERFC_FIT)
    far = fma(-exp(-size * size), scaled, 1.0)
    return select(size < 1, x * polynomial(x * x, series), select(x < 0, -far, far))


def with_sign_of(x: Scalar, y: Scalar) -> Scalar:
    """y, negated if x is negative or minus zero: an odd function from its value for abs(x)."""
    return select(bits(x) < 0, -y, y)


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
    total = constant(coefficients[-1], x.kind)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _exp(x: Scalar, correction: Scalar | None = None) -> Scalar:
    """e^(x + correction) = 2^n e^r, with |r| <= ln(2) / 2."""
    form = FORMATS[x.kind]
    shift, (low, high) = form.fraction_bits, form.exp_range
    rounder = 1.5 * 2**shift  # adding this leaves the nearest whole number in the low bits
    rounder_bits = (2 * (form.bias + shift) + 1) << shift - 1
    x = minimum(maximum(x, low), high)
    rounded = fma(x, LOG2_E, rounder)
    n = rounded - rounder
    r = fma(n, -form.ln2_low, fma(n, -form.ln2_high, x))
    if correction is not None:
        r = r + correction
    series = polynomial(r, [1 / math.factorial(k) for k in range(form.exp_terms)])
    # Two factors, since 2^n itself may be subnormal or too large.
    biased = bits(rounded) - (rounder_bits - 2 * form.bias)
    half = biased >> 1
    return series * from_bits(half << shift) * from_bits((biased - half) << shift)


def _halves(x: Scalar) -> tuple[Scalar, Scalar]:
    """Veltkamp's split of a double into two whose products are exact."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def residual(a: Operand, b: Operand, c: Scalar) -> Scalar:
    """a * b + c where the two nearly cancel, so that the product's rounding matters. Doubles use Dekker's product."""
    a, b, c = reals(a, b, c)
    if c.kind == "float":
        return fma(a, b, c)
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return (product + c) + (a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low)


def add_exactly(large: Scalar, small: Scalar) -> tuple[Scalar, Scalar]:
    total = large + small
    return total, small - (total - large)


def log_pair(x: Scalar) -> tuple[Scalar, Scalar]:
    """ln(x) for finite x > 0 as a sum of two numbers: pow multiplies its error by up to 104, or 745 for doubles.

    With x = 2^e m and s = (m - 1) / (m + 1), it is e ln(2) + 2s + 2s^3/3 + 2s^5/5 + ...
    """
    form = FORMATS[x.kind]
    shift, two_thirds = form.fraction_bits, form.two_thirds
    subnormal = x < 2.0 ** (1 - form.bias)
    shifted = bits(select(subnormal, x * 2.0**shift, x)) + ((form.bias << shift) - form.sqrt_half_bits)
    e = convert(shifted >> shift, x.kind) - select(subnormal, form.bias + shift, form.bias)
    m = from_bits((shifted & (2**shift - 1)) + form.sqrt_half_bits)
    above, below = m - 1, m + 1
    inverse = 1 / below
    s = above * inverse
    s_low = fma(-s, m - (below - 1), residual(-s, below, above)) * inverse
    square = s * s
    cube = s * square
    cube_low = fma(s, residual(s, s, -square), residual(s, square, -cube))
    third = cube * two_thirds
    later = [2 / (2 * k + 1) for k in range(2, form.log_terms)]
    rest = cube * polynomial(square, [float(Fraction(2, 3) - Fraction(two_thirds)), *later])
    low = fma(cube_low, two_thirds, residual(cube, two_thirds, -third)) + 2 * fma(s_low, square, s_low)
    high, lost = add_exactly(2 * s, third)
    high, also_lost = add_exactly(e * form.ln2_high, high)
    return add_exactly(high, fma(e, form.ln2_low, low + lost + also_lost) + rest)


def _log(x: Scalar) -> Scalar:
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & is_finite(x), log_pair(x)[0], special)


def _pow(x: Scalar, y: Scalar) -> Scalar:
    base, form = abs(x), FORMATS[x.kind]
    high, low = log_pair(base)
    high = select((base > 0) & is_finite(base), high, select(base.equals(0), -math.inf, base))
    product = y * high
    correction = select(abs(product) < form.bias + 1, fma(y, low, residual(y, high, -product)), 0.0)
    size = select(base.equals(1), 1.0, _exp(product, correction))
    whole = (abs(y) >= 2.0 ** (form.fraction_bits + 1)) | convert(_whole_part(y), y.kind).equals(y)
    odd = whole & (_whole_part(y) & 1).equals(1)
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
    near = fma(size * square, polynomial(square, _tanh_series(FORMATS[x.kind].tanh_terms)[1:]), size)
    far = 1 - 2 / (_exp(2 * size) + 1)
    return from_bits(bits(select(size < 0.625, near, far)) | (bits(x) & -(2 ** (63 if x.kind == "double" else 31))))


DEFINITIONS: dict[str, Callable[..., Scalar]] = {"exp": _exp, "log": _log, "pow": _pow, "tanh": _tanh}
DEFINITIONS |= CONVERSIONS


def operation(definition: Callable[[Scalar], Scalar]) -> Callable[[Scalar], Scalar]:
    """Makes a function one operation of its name, as `exp` is, so that the float64 device can compute it in full."""
    DEFINITIONS[definition.__name__] = definition
    return functools.wraps(definition)(lambda x: _call(definition.__name__, x))


@functools.lru_cache(maxsize=1024)
def expanded(roots: tuple[Scalar, ...], native: tuple[str, ...] = ()) -> tuple[Scalar, ...]:
    """The `native` operations stay, since the device has an instruction with their bits."""
    return rewrite(roots, lambda n: DEFINITIONS[n.op](*n.args) if n.op in DEFINITIONS and n.op not in native else n)
