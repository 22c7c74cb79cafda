"""float16, which programs hold as its 16 bits: no device needs to have the type.

A conversion is traced as one node, which a device may do in one instruction, or else by its definition.
"""

from collections.abc import Callable

from .scalar import Scalar, bits, convert, from_bits, minimum, node, select, to_float

REBIAS = (127 - 15) << 23  # the difference of the exponents' biases, as float32 bits
INFINITY, NAN, SIGN, LEAST_NORMAL = 0x7C00, 0x7E00, 0x8000, 0x400
FLOAT_INFINITY = 0x7F800000


def from_half(half: Scalar) -> Scalar:
    return node("from_half", "float", half)


def to_half(x: Scalar) -> Scalar:
    """The nearest float16, with ties to even. Every NaN gives the same one."""
    return node("to_half", "int", x) if x.kind == "float" else _to_half(x)


def _from_half(half: Scalar) -> Scalar:
    size = half & (SIGN - 1)
    normal = select(size < INFINITY, (size << 13) + REBIAS, (size << 13) | FLOAT_INFINITY)
    return from_bits(select(size < LEAST_NORMAL, bits(to_float(size) * 2.0**-24), normal) | ((half & SIGN) << 16))


def _to_half(x: Scalar) -> Scalar:
    pattern = _rounded_to_odd(x) if x.kind == "double" else bits(x)
    size = pattern & 0x7FFFFFFF
    normal = minimum((size - REBIAS + 0xFFF + ((size >> 13) & 1)) >> 13, INFINITY)
    subnormal = bits(from_bits(size) + 0.5) - 0x3F000000  # a float's last place at 0.5 is the least float16
    rounded = select(size < REBIAS + (LEAST_NORMAL << 13), subnormal, normal)
    return select(size > FLOAT_INFINITY, NAN, rounded | ((pattern >> 16) & SIGN))


def _rounded_to_odd(x: Scalar) -> Scalar:
    """The bits of a float next to a double, the last one set if they differ, so that rounding again is as once."""
    nearest = convert(x, "float")
    pattern, size = bits(nearest), abs(nearest)
    return select(size > abs(x), (pattern - 1) | 1, select(size < abs(x), pattern | 1, pattern))


CONVERSIONS: dict[str, Callable[..., Scalar]] = {"from_half": _from_half, "to_half": _to_half}
