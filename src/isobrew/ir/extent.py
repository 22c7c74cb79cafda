"""Symbolic extents. One goes wherever an int does, and is annotated as one.

Arithmetic on it is traced. Anything else is always right, but narrows the sizes that the trace serves: a comparison
adds a guard on its outcome, and use as a real int (in `range`, in NumPy, in a kernel's code) a guard on its value.
The functions here are for code that can do without such guards.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .size_trace import CURRENT, EXACT, Op, Register, Size, SizeTrace


def _apply(op: Op, a: Size, b: Size = 0) -> int:
    """Outside any trace, an extent is its value in the last call."""
    if not (isinstance(a, Register) or isinstance(b, Register)):
        return EXACT[op](a, b)
    a, b = (size if isinstance(size, Register) else int(size) for size in (a, b))
    trace = CURRENT.get()
    result: int = trace.apply(op, a, b) if trace else EXACT[op](hint(a), hint(b))
    return result


def _operator(traced: Callable[[Size, Size], Any], plain: Callable[[Any, Any], Any], swapped: bool = False) -> Any:
    def method(self: Extent, other: Any) -> Any:
        if isinstance(other, int | Register | np.integer):
            return traced(other, self) if swapped else traced(self, other)
        if not isinstance(other, float | np.floating | np.ndarray):
            return NotImplemented
        return plain(other, int(self)) if swapped else plain(int(self), other)

    return method


def _both(traced: Callable[[Size, Size], Any], plain: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _operator(traced, plain), _operator(traced, plain, swapped=True)


def _add(a: Size, b: Size) -> Size:
    return b if _is(a, 0) else a if _is(b, 0) else _apply(Op.ADD, a, b)


def _multiply(a: Size, b: Size) -> Size:
    return 0 if _is(a, 0) or _is(b, 0) else b if _is(a, 1) else a if _is(b, 1) else _apply(Op.MULTIPLY, a, b)


def _divide(a: Size, b: Size) -> Size:
    return a if _is(b, 1) else _apply(Op.DIVIDE, a, b)


def _is(size: Size, value: int) -> bool:
    return type(size) is int and size == value


class Extent(Register):
    """It hashes by identity, so a set or a dict may hold two that are equal at the moment."""

    __slots__ = ()
    __hash__ = Register.__hash__
    __add__, __radd__ = _both(_add, operator.add)
    __sub__, __rsub__ = _both(lambda a, b: a if _is(b, 0) else _apply(Op.SUBTRACT, a, b), operator.sub)
    __mul__, __rmul__ = _both(_multiply, operator.mul)
    __floordiv__, __rfloordiv__ = _both(_divide, operator.floordiv)
    __mod__, __rmod__ = _both(lambda a, b: a - a // b * b, operator.mod)
    __divmod__, __rdivmod__ = _both(lambda a, b: (a // b, a % b), divmod)
    __truediv__, __rtruediv__ = _both(lambda a, b: int(a) / int(b), operator.truediv)
    __pow__, __rpow__ = _both(lambda a, b: int(a) ** int(b), operator.pow)
    __lt__, __gt__ = _both(lambda a, b: bool(int(less(a, b))), operator.lt)
    __ge__, __le__ = _both(lambda a, b: not int(less(a, b)), operator.ge)
    __eq__ = _operator(lambda a, b: a is b or bool(int(equal(a, b))), operator.eq)

    def __neg__(self) -> int:
        return _apply(Op.SUBTRACT, 0, self)

    def __abs__(self) -> Size:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        trace = CURRENT.get()
        return trace.fix(self) if trace else hint(self)

    def __float__(self) -> float:
        return float(int(self))

    def __repr__(self) -> str:
        return str(hint(self))

    def __format__(self, spec: str) -> str:
        return format(hint(self), spec)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(int(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """As a Python int, which unlike an array of int64 leaves a float32 array its type."""
        return getattr(ufunc, method)(*(int(x) if isinstance(x, Extent) else x for x in inputs), **options)


class _Count(Extent):
    __slots__ = ()
    __hash__ = Register.__hash__

    def __eq__(self, other: object) -> bool:
        return False if _is(other, 1) else bool(super().__eq__(other))


class Sizes(SizeTrace):
    register_class = Extent


def is_symbolic(*sizes: int) -> bool:
    return any(isinstance(size, Register) for size in sizes)


def hint(size: Size) -> int:
    """The present value, with no guard. Only for choices that are right at every size, however slow."""
    return int(size.trace.latest[size.index]) if isinstance(size, Register) else size


def hints(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(hint, sizes))


def fixed(sizes: Sequence[int]) -> tuple[int, ...]:
    """As real ints, so that the trace serves only these values."""
    return tuple(map(int, sizes))


def less(a: int, b: int) -> int:
    """1 or 0."""
    return _apply(Op.LESS, a, b)


def equal(a: int, b: int) -> int:
    return _apply(Op.EQUAL, a, b)


def either(condition: int, a: int, b: int) -> int:
    """`a` where the condition is 1, and `b` where it is 0."""
    return b + condition * (a - b)


def least(*sizes: int) -> int:
    return functools.reduce(lambda a, b: a if a is b else _apply(Op.MIN, a, b), sizes)


def greatest(*sizes: int) -> int:
    return functools.reduce(lambda a, b: a if a is b else _apply(Op.MAX, a, b), sizes)


def larger(a: int, b: int) -> int:
    """Unlike `greatest` it keeps its samples, as the extent of a tensor should."""
    return either(less(a, b), b, a)


def unsampled(size: int) -> int:
    """The same number, from which nothing is simplified, so that a schedule's thresholds add no guards."""
    return _apply(Op.COPY, size)


def bit_length(size: int) -> int:
    return _apply(Op.BIT_LENGTH, size)


def power_of_two(exponent: int) -> int:
    return _apply(Op.POWER_OF_TWO, exponent)


def divisor_from(size: int, lowest: int) -> int:
    """The least divisor of the size that is at least `lowest`, or else the size."""
    return _apply(Op.DIVISOR, size, lowest)


def float_bits(numerator: int, denominator: int = 1) -> int:
    """Of the quotient as a float32."""
    return _apply(Op.FLOAT_BITS, numerator, denominator)


def never_broadcast(size: int) -> int:
    """For an axis that needs no special treatment when its extent happens to be 1, and so no guard against that."""
    trace = CURRENT.get()
    result: int = trace.alias(size, _Count) if trace else size
    return result


def stays_less(a: int, b: int) -> bool:
    """True under a guard if that holds at every sample. Otherwise False, with no guard: the cautious answer."""
    return a < b if type(a) is int and type(b) is int else _is(less(a, b), 1)


def stays_equal(a: Any, b: Any) -> bool:
    """Like `stays_less`, for two sizes or two tuples of them."""
    trace = CURRENT.get()
    if a is b or trace is None or not trace.values:
        return bool(a == b)
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(stays_equal, a, b))
    return _is(equal(a, b), 1)


def stays_multiple(factor: int, *sizes: int) -> bool:
    return all(_is(size % factor, 0) for size in sizes)


def keep_within(size: int, factor: int) -> None:
    """Guards against sizes that are more than that factor from the hint."""
    fixed([less(size, hint(size) // factor), less(hint(size) * factor, size)])
