"""Numbers held as the sum of two floats or two doubles, so that a function rounds only once, at its end."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from .functions import add_exactly, residual
from .scalar import Operand, Scalar, constant, fma, select, sqrt
from .types import DTYPES, Kind


@dataclass(frozen=True)
class Pair:
    """high + low, where `high` is that sum rounded. Products of doubles must stay below 2^996."""

    high: Scalar
    low: Scalar

    @classmethod
    def of(cls, x: Scalar) -> Pair:
        return cls(x, constant(0, x.kind))

    @classmethod
    def nearest(cls, number: Fraction, kind: Kind) -> Pair:
        high = float(np.array(float(number), DTYPES[kind]))
        return cls(constant(high, kind), constant(float(number - Fraction(high)), kind))

    @classmethod
    def ordered_sum(cls, large: Scalar, small: Scalar) -> Pair:
        return cls(*add_exactly(large, small))

    @classmethod
    def sum(cls, a: Scalar, b: Operand) -> Pair:
        """Knuth's two-sum."""
        total = a + b
        share = total - a
        return cls(total, (a - (total - share)) + (b - share))

    @classmethod
    def product(cls, a: Scalar, b: Scalar) -> Pair:
        return cls(a * b, residual(a, b, -(a * b)))

    def __neg__(self) -> Pair:
        return Pair(-self.high, -self.low)

    def __add__(self, other: Pair | Operand) -> Pair:
        high, low = (other.high, self.low + other.low) if isinstance(other, Pair) else (other, self.low)
        first = Pair.sum(self.high, high)
        return Pair.ordered_sum(first.high, first.low + low)

    def __sub__(self, other: Pair) -> Pair:
        return self + -other

    def __mul__(self, other: Pair) -> Pair:
        first = Pair.product(self.high, other.high)
        return Pair.ordered_sum(first.high, fma(self.high, other.low, fma(self.low, other.high, first.low)))

    def __truediv__(self, other: Pair) -> Pair:
        first = self.high / other.high
        rest = fma(-first, other.low, residual(-first, other.high, self.high) + self.low)
        return Pair.ordered_sum(first, rest / other.high)

    def scaled(self, power_of_two: Operand) -> Pair:
        return Pair(self.high * power_of_two, self.low * power_of_two)

    def sqrt(self) -> Pair:
        root = sqrt(self.high)
        return Pair.ordered_sum(root, select(root > 0, (residual(-root, root, self.high) + self.low) / (2 * root), 0.0))


def choose(condition: Scalar, a: Pair, b: Pair) -> Pair:
    return Pair(select(condition, a.high, b.high), select(condition, a.low, b.low))
