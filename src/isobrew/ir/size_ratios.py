"""Float32 arithmetic on symbolic extents, as in `floor(height * 0.5)`, wherever no rounding can change the outcome."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from .extent import is_symbolic, stays_equal

LIMIT = 2**23  # of a ratio's terms: a float32 holds them, and rounds no quotient of two to a whole number


class NotSizeArithmetic(Exception):
    pass


class Ratio(NamedTuple):
    """The float32 nearest to a quotient."""

    above: int
    below: int  # positive, and never symbolic

    @property
    def is_exact(self) -> bool:
        return self.below.bit_count() == 1


def _require(condition: object) -> None:
    if not condition:
        raise NotSizeArithmetic


def ratio_of(above: int, below: int = 1) -> Ratio:
    _require(-LIMIT <= above <= LIMIT and 0 < below <= LIMIT)
    if stays_equal(above % below, 0):
        return Ratio(above // below, 1)
    _require(not is_symbolic(below))
    return Ratio(above, below)


def as_ratio(x: Ratio | float) -> Ratio:
    if isinstance(x, Ratio):
        return x
    _require(abs(x) <= LIMIT and (x or math.copysign(1, x) > 0) and x.as_integer_ratio()[1] <= LIMIT)
    return Ratio(*x.as_integer_ratio())


def _arithmetic(function: Callable[..., tuple[int, int]], may_give_zero: bool = False) -> Callable[..., Ratio]:
    """A ratio cannot be minus zero, which only sums never give."""

    def exact(*operands: Ratio | float) -> Ratio:
        ratios = [as_ratio(x) for x in operands]
        _require(all(ratio.is_exact for ratio in ratios))
        above, below = function(*ratios)
        _require(may_give_zero or above)
        return ratio_of(above, below)

    return exact


def _signed(function: Callable[[int], int]) -> Callable[[Ratio | float], Ratio]:
    def changed(x: Ratio | float) -> Ratio:
        above, below = as_ratio(x)
        _require(above)
        return Ratio(function(above), below)

    return changed


def _comparison(function: Callable[[int, int], bool]) -> Callable[..., bool]:
    def compared(*operands: Ratio | float) -> bool:
        _require(any(isinstance(x, Ratio) for x in operands))
        # No ratio reaches a constant beyond the limit, such as the end of an integer's range.
        a, b = (
            Ratio(2 * LIMIT if x > 0 else -2 * LIMIT, 1) if type(x) is float and abs(x) > LIMIT else as_ratio(x)
            for x in operands
        )
        _require(a is b or 1 in (a.below, b.below) or (a.is_exact and b.is_exact))
        return function(a.above * b.below, b.above * a.below)

    return compared


def _truncated(x: Ratio | float) -> int:
    above, below = as_ratio(x)
    return above // below if above >= 0 else -(-above // below)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": _arithmetic(lambda a, b: (a.above * b.below + b.above * a.below, a.below * b.below), may_give_zero=True),
    "sub": _arithmetic(lambda a, b: (a.above * b.below - b.above * a.below, a.below * b.below), may_give_zero=True),
    "mul": _arithmetic(lambda a, b: (a.above * b.above, a.below * b.below)),
    "div": _arithmetic(lambda a, b: (a.above * b.below, a.below * b.above)),
    "neg": _signed(operator.neg),
    "abs": _signed(abs),
    "truncate": _truncated,
    **{name: _comparison(getattr(operator, name)) for name in ("lt", "le", "eq")},
}


def as_numbers(elements: list[Ratio | float]) -> list[Any]:
    """Floats, or else whole numbers of which some are symbolic."""
    ratios = [as_ratio(x) for x in elements]
    if is_symbolic(*(ratio.above for ratio in ratios)):
        _require(all(ratio.below == 1 for ratio in ratios))
        return [ratio.above for ratio in ratios]
    _require(all(ratio.is_exact for ratio in ratios))
    return [above / below for above, below in ratios]
