"""The scalar language: Python operators that build an expression instead of computing it.

Every operation here has exactly one correct result in IEEE 754 or in wrapping integers, so any
device that evaluates an expression as written gets the same bits.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakValueDictionary

from isobrew.locks import ProcessLock

from .types import KINDS, DType, Kind

REAL_KINDS = ("float", "double")
BITS = {"int": 32, "long": 64}
FLOAT_MAX = 3.4028234663852886e38
FLOAT_MIN = 2.0**-126  # the least normal number


class Scalar:
    """One node of an expression. Equal expressions are one object, so `is` and hashing compare structure."""

    __slots__ = ("__weakref__", "args", "detail", "kind", "op")
    op: str
    kind: Kind
    args: tuple[Scalar, ...]
    detail: Any  # a constant's value, or the number of an operand or a state

    def __add__(self, other: Operand) -> Scalar:
        return _binary("add", self, other)

    def __radd__(self, other: Operand) -> Scalar:
        return _binary("add", other, self)

    def __sub__(self, other: Operand) -> Scalar:
        return _binary("sub", self, other)

    def __rsub__(self, other: Operand) -> Scalar:
        return _binary("sub", other, self)

    def __mul__(self, other: Operand) -> Scalar:
        return self if other == 1 else _binary("mul", self, other)

    def __rmul__(self, other: Operand) -> Scalar:
        return self * other

    def __truediv__(self, other: Operand) -> Scalar:
        return _binary("div", self, other)

    def __rtruediv__(self, other: Operand) -> Scalar:
        return _binary("div", other, self)

    def __neg__(self) -> Scalar:
        return node("neg", self.kind, self) if self.kind in REAL_KINDS else 0 - self

    def __abs__(self) -> Scalar:
        return node("abs", self.kind, self) if self.kind in REAL_KINDS else select(self < 0, -self, self)

    def __and__(self, other: Operand) -> Scalar:
        return _binary("and", self, other)

    def __or__(self, other: Operand) -> Scalar:
        return _binary("or", self, other)

    def __xor__(self, other: Operand) -> Scalar:
        return _binary("xor", self, other)

    def __invert__(self) -> Scalar:
        return self ^ (True if self.kind == "bool" else -1)

    def __lshift__(self, count: Operand) -> Scalar:
        """The count must be less than the number of bits, here and in `>>`."""
        return _binary("shl", self, count)

    def __rshift__(self, count: Operand) -> Scalar:
        """Shifts zeros in."""
        return _binary("shr", self, count)

    def __lt__(self, other: Operand) -> Scalar:
        return _binary("lt", self, other, "bool")

    def __le__(self, other: Operand) -> Scalar:
        return _binary("le", self, other, "bool")

    def __gt__(self, other: Operand) -> Scalar:
        return _binary("lt", other, self, "bool")

    def __ge__(self, other: Operand) -> Scalar:
        return _binary("le", other, self, "bool")

    def equals(self, other: Operand) -> Scalar:
        return _binary("eq", self, other, "bool")

    def __bool__(self) -> bool:
        raise TypeError("a Scalar has no value yet: use select(condition, a, b) instead of `if`")


Operand = Scalar | float
_NODES: WeakValueDictionary[tuple[Any, ...], Scalar] = WeakValueDictionary()
_ADDING = ProcessLock()  # threads that trace at once must agree on one node


def node(op: str, kind: Kind, *args: Scalar, detail: Any = None) -> Scalar:
    key = (op, kind, args, repr(detail))  # repr tells -0.0 from 0.0, and makes NaN equal itself
    found = _NODES.get(key)
    if found is None:
        found = Scalar()
        found.op, found.kind, found.args, found.detail = op, kind, args, detail
        found = _ADDING.run(_NODES.setdefault, key, found)
    return found


def constant(value: Operand, kind: Kind = "float") -> Scalar:
    """A float stands for a double too, since widening it is exact."""
    if isinstance(value, Scalar):
        if (value.kind, kind) == ("float", "double"):
            return convert(value, kind)
        if value.kind != kind:
            raise TypeError(f"expected a {kind} but got a {value.kind}: convert with to_float or to_int")
        return value
    if kind in BITS:
        half = 2 ** (BITS[kind] - 1)
        return node("const", kind, detail=(int(value) + half) % (2 * half) - half)
    return node("const", kind, detail=bool(value) if kind == "bool" else float(value))


def reals(*operands: Operand) -> list[Scalar]:
    """The operands as floats, or as doubles if one of them is."""
    is_double = any(isinstance(x, Scalar) and x.kind == "double" for x in operands)
    return [constant(x, "double" if is_double else "float") for x in operands]


def load(operand: int, kind: Kind = "float") -> Scalar:
    """The current element of one of a kernel's operands."""
    return node("load", kind, detail=operand)


def state(number: int, kind: Kind = "float") -> Scalar:
    """One of the values that a fold carries from step to step."""
    return node("state", kind, detail=number)


def _alike(a: Operand, b: Operand) -> tuple[Scalar, Scalar]:
    kind: Kind = a.kind if isinstance(a, Scalar) else b.kind if isinstance(b, Scalar) else "float"
    if kind == "float" and isinstance(b, Scalar) and b.kind == "double":
        kind = "double"
    return constant(a, kind), constant(b, kind)


def _binary(op: str, a: Operand, b: Operand, kind: Kind | None = None) -> Scalar:
    a, b = _alike(a, b)
    if a.kind in REAL_KINDS and op in ("and", "or", "xor", "shl", "shr"):
        raise TypeError(f"&, |, ^, ~ and shifts are for conditions and integers, but got a {a.kind}")
    return node(op, kind or a.kind, a, b)


def select(condition: Scalar, a: Operand, b: Operand) -> Scalar:
    a, b = _alike(a, b)
    return node("select", a.kind, constant(condition, "bool"), a, b)


def fma(a: Operand, b: Operand, c: Operand) -> Scalar:
    """a * b + c, rounded once. For doubles it is rounded twice, since not every device has that instruction."""
    a, b, c = reals(a, b, c)
    return a * b + c if a.kind == "double" else node("fma", "float", a, b, c)


def sqrt(x: Operand) -> Scalar:
    (x,) = reals(x)
    return node("sqrt", x.kind, x)


def maximum(x: Scalar, bound: Operand) -> Scalar:
    """x, unless it is below the bound. A NaN in x stays."""
    return select(x < bound, bound, x)


def minimum(x: Scalar, bound: Operand) -> Scalar:
    """x, unless it is above the bound. A NaN in x stays."""
    return select(x > bound, bound, x)


def sign(x: Scalar) -> Scalar:
    return select(x > 0, constant(1, x.kind), select(x < 0, constant(-1, x.kind), 0))


def flush(x: Scalar) -> Scalar:
    """Zero in place of a subnormal number."""
    return select(abs(x) < FLOAT_MIN, 0.0, x)


def is_finite(x: Scalar) -> Scalar:
    return abs(x) <= (sys.float_info.max if x.kind == "double" else FLOAT_MAX)


def truncated(x: Scalar, kind: Kind) -> Scalar:
    """Rounds towards zero. Processors disagree on NaN and on what does not fit, so those give the lowest integer."""
    end = 2.0 ** (BITS[kind] - 1)
    return node("truncate", kind, select(abs(x) < end, x, -end))


def to_int(x: Scalar) -> Scalar:
    return truncated(x, "int")


def to_float(x: Scalar) -> Scalar:
    return select(x, 1.0, 0.0) if x.kind == "bool" else node("convert", "float", constant(x, "int"))


def convert(x: Scalar, kind: Kind) -> Scalar:
    """A signed integer or a real as the nearest real, or an integer as its sign extension or its low bits."""
    return x if x.kind == kind else node("convert", kind, x)


def bits(x: Scalar) -> Scalar:
    return node("bits", "long", x) if x.kind == "double" else node("bits", "int", constant(x))


def from_bits(x: Scalar) -> Scalar:
    return node("from_bits", "double", x) if x.kind == "long" else node("from_bits", "float", constant(x, "int"))


def divide_unsigned(a: Scalar, b: Scalar) -> Scalar:
    """A divisor of 0, on which processors trap, counts as 1."""
    return _binary("udiv", a, select(b.equals(0), 1, b))


def wrapped(x: Operand, dtype: DType) -> Scalar:
    """x as storing it in that type and loading it again would give it, so that fusion changes nothing."""
    x, span = constant(x, KINDS[dtype]), 1 << 8 * dtype.itemsize
    if x.kind != "int" or dtype.itemsize == 4:
        return x
    return ((x + span // 2) & (span - 1)) - span // 2 if dtype.kind == "i" else x & (span - 1)


def multiply_high(a: Operand, b: Operand) -> Scalar:
    """The upper 32 bits of an unsigned product."""
    return _binary("mulhi", a, b)


def ordered(roots: Iterable[Scalar]) -> list[Scalar]:
    """Every node under the roots, once, each after its arguments."""
    done: dict[Scalar, None] = {}
    stack = list(roots)[::-1]
    while stack:
        waiting = [arg for arg in stack[-1].args if arg not in done]
        if waiting:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)


def rewrite(roots: tuple[Scalar, ...], change: Callable[[Scalar], Scalar]) -> tuple[Scalar, ...]:
    """Rebuilds expressions from the leaves up, passing each node through `change`."""
    new: dict[Scalar, Scalar] = {}
    for old in ordered(roots):
        args = tuple(new[arg] for arg in old.args)
        new[old] = change(old if args == old.args else node(old.op, old.kind, *args, detail=old.detail))
    return tuple(new[root] for root in roots)


def with_states(roots: tuple[Scalar, ...], parts: dict[Scalar, int]) -> tuple[Scalar, ...]:
    """With a state of that number for each part. Unlike `rewrite`, it finds a part that holds another."""
    new: dict[Scalar, Scalar] = {}
    for old in ordered(roots):
        args = (new[arg] for arg in old.args)
        new[old] = state(parts[old]) if old in parts else node(old.op, old.kind, *args, detail=old.detail)
    return tuple(new[root] for root in roots)


@functools.lru_cache(maxsize=4096)
def leaves(roots: tuple[Scalar, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The numbers of the operands, and of the states, that the expressions read."""
    nodes = ordered(roots)
    operands = {n.detail for n in nodes if n.op in ("load", "lookup")}
    return tuple(sorted(operands)), tuple(sorted(n.detail for n in nodes if n.op == "state"))
