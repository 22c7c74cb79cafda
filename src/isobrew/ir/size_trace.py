"""Integer arithmetic on sizes, traced so that it can be repeated for other sizes, and the guards that this needs.

Each number has a *hint*, its value at the sizes being traced, and *samples*, its values at some hundred other sizes
that pass the guards so far. Two numbers with the same samples are taken to be one, and a number whose samples are
all alike to be a constant. That does the work of algebra. It is never trusted: each such step adds a guard.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple, TypeVar

import numpy as np

from isobrew.locks import cached_property

from .types import Array

Result = TypeVar("Result")
SAMPLES = 384
MAX_MOVE = 400  # how far a sample's size lies from the hint, roughly


class Op(enum.IntEnum):
    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3  # rounds down
    LESS = 4
    EQUAL = 5
    DIVISOR = 6  # the least divisor of a that is at least b
    MIN = 7
    MAX = 8
    COPY = 9
    BIT_LENGTH = 10
    POWER_OF_TWO = 11
    FLOAT_BITS = 12  # of a / b, rounded to float64 and then to float32
    GUARD = 13  # stops the evaluation unless a = b
    STORE = 14  # writes a to an address


class Phase(enum.IntEnum):
    """Inputs arrive in this order, since each may depend on what the phase before it found."""

    SHAPES = 0
    PLACES = 1  # the offsets and strides of a program's inputs
    ADDRESSES = 2


def _divisor(a: int, b: int) -> int:
    return next((a // n for n in range(a // max(b, 1), 1, -1) if a % n == 0), a)


def _sampled_divisor(a: Array, b: Array) -> Array:
    a, most = np.broadcast_arrays(a, np.clip(a // np.maximum(b, 1), 1, 256))  # a rough answer serves for samples
    counts = np.arange(1, most.max() + 1)[:, None]
    return np.asarray(a // (counts * ((a % counts == 0) & (counts <= most))).max(axis=0))


EXACT: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.floordiv,
    Op.LESS: lambda a, b: int(a < b),
    Op.EQUAL: lambda a, b: int(a == b),
    Op.DIVISOR: _divisor,
    Op.MIN: min,
    Op.MAX: max,
    Op.COPY: lambda a, _: a,
    Op.BIT_LENGTH: lambda a, _: a.bit_length(),
    Op.POWER_OF_TWO: lambda a, _: 1 << a,
    Op.FLOAT_BITS: lambda a, b: int(np.float32(float(a) / float(b)).view(np.int32)),
}
# The other operations serve schedules, which would only gain needless guards from being simplified.
_SAMPLED: dict[Op, Callable[[Any, Any], Array]] = {
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.DIVIDE: lambda a, b: a // np.where(b == 0, 1, b),
    Op.LESS: lambda a, b: np.less(a, b).astype(np.int64),
    Op.EQUAL: lambda a, b: np.equal(a, b).astype(np.int64),
    Op.DIVISOR: _sampled_divisor,
}


class Instruction(NamedTuple):
    op: int
    target: int  # a register, or the address for STORE
    a: int
    b: int


class Register:
    """A number of a trace. `extent.py` gives it Python's operators."""

    __slots__ = ("hint", "index", "phase", "samples", "source", "trace")

    def __init__(self, trace: SizeTrace, hint: int, phase: Phase, samples: Array | None = None) -> None:
        self.trace, self.hint, self.phase, self.samples = trace, hint, phase, samples
        self.source: tuple[Op, Size, Size] | None = None  # none for an input
        self.index = len(trace.values)
        trace.values.append(hint)


Size = Any  # an int or a Register
CURRENT: ContextVar[SizeTrace | None] = ContextVar("size trace", default=None)


def indices_of(inputs: Sequence[Register]) -> Array:
    return np.array([given.index for given in inputs], np.intp)


class SizeTrace:
    register_class: type[Register] = Register
    expects_products = False  # then some samples multiply the extents, and so keep relations such as a = b * c

    def __init__(self) -> None:
        self.values: list[int] = []  # of each register, at the hints
        self.latest: Sequence[int] | Array = self.values  # and at the sizes of the last call
        self.instructions: list[list[Instruction]] = [[] for _ in Phase]
        self.tracked: list[Array] = []
        self.borrowed: list[tuple[Register, Register]] = []  # an input here, and the earlier trace's that it repeats
        self._constants: dict[int, int] = {}
        self._results: dict[tuple[int, int, int], Size] = {}
        self._sampled: list[Register] = []
        self._by_samples: dict[bytes, Register] = {}
        self._extents: dict[int, Register] = {}  # by hint
        self._imported: dict[object, Size] = {}
        self._filters: list[tuple[Register, int]] = []  # the guards that some samples failed

    def record(self, work: Callable[[], Result]) -> Result:
        """Traces what the work does with sizes, in a context of its own that no interruption can leave behind."""
        context = copy_context()
        context.run(CURRENT.set, self)
        try:
            return context.run(work)
        finally:
            for register in self._sampled:
                register.samples = None
            self._results, self._sampled, self._by_samples, self._imported = {}, [], {}, {}

    @property
    def is_symbolic(self) -> bool:
        return bool(self.values)

    @property
    def is_general(self) -> bool:
        """Whether the guards admit other shapes than those traced."""
        return any(each.samples is not None and (each.samples != each.hint).any() for each in self._extents.values())

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    @cached_property
    def _moves(self) -> Array:
        """Extents move by small multiples of two distances, so some samples keep relations such as a = b + c."""
        distances = (MAX_MOVE ** self._random.random((2, SAMPLES))).astype(np.int64)
        distances *= self._random.choice([-1, 1, 1], distances.shape)
        distances[1, ::2] = distances[:, 0] = 0  # the first sample is the hint
        return distances

    def extent(self, hint: int) -> tuple[Register, Size]:
        """An input for an axis, and what stands for it: equal extents are taken to stay equal, and 0 and 1 to stay."""
        if hint < 2 or hint in self._extents:
            size = self._extents.get(hint, hint)
            return self.expect(size, Phase.SHAPES), size
        samples = hint + (self._moves * self._random.choice([0, 1, 1, 2], self._moves.shape)).sum(axis=0)
        if self.expects_products:
            factors = 2 + np.abs(self._moves[0]) // [[2], [10]] % 5
            scaled = hint * (factors ** self._random.integers(0, 2, factors.shape)).prod(axis=0)
            samples = np.where(self._moves[0] % 2, scaled, samples)
        self._extents[hint] = self._new(hint, Phase.SHAPES, np.where(samples < 2, hint, samples))
        return self._extents[hint], self._extents[hint]

    def place(self, hint: int) -> Register:
        """An input for an offset or a stride. A multiple of 4 is taken to stay one, which GPUs gain by."""
        moves: Array = self._random.integers(0, 2**20, self._moves.shape[1:]) * (1 if hint % 4 else 4)
        moves[0] = 0
        return self._new(hint, Phase.PLACES, hint + moves)

    def unknown(self, phase: Phase) -> Register:
        """An input about which nothing is assumed."""
        return self._new(0, phase)

    def expect(self, size: Size, phase: Phase) -> Register:
        """An input that must equal the size."""
        size = self.own(size)
        given = self._new(size if type(size) is int else size.hint, phase)
        self._emit(Op.GUARD, 0, given, size)
        return given

    def track(self, sizes: Sequence[Size]) -> Array:
        """An array of the sizes, which each evaluation brings up to date."""
        sizes = [self.own(size) for size in sizes]
        array = np.array([size.hint if isinstance(size, Register) else size for size in sizes], np.int64)
        start = array.ctypes.data
        for position, size in enumerate(sizes):
            if isinstance(size, Register):
                self.instructions[size.phase].append(Instruction(Op.STORE, start + 8 * position, size.index, 0))
        self.tracked.append(array)
        return array

    def apply(self, op: Op, a: Size, b: Size) -> Size:
        a, b = self.own(a), self.own(b)
        if type(a) is int and type(b) is int:
            return EXACT[op](a, b)
        hints = [size if type(size) is int else size.hint for size in (a, b)]
        if not -(2**63) <= min(*hints, hint := EXACT[op](*hints)) <= max(*hints, hint) < 2**63:
            return EXACT[op](self.fix(a), self.fix(b))
        key = op, self._index(a), self._index(b)
        if key not in self._results:
            self._results[key] = self._simplified(op, a, b, hint)
        return self._results[key]

    def fix(self, size: Size) -> int:
        """The hint, which a guard from now on requires."""
        if type(size := self.own(size)) is int:
            return size
        if (key := (Op.GUARD, size.index, 0)) not in self._results:
            self._results[key] = None
            self._emit(Op.GUARD, 0, size, size.hint)
            if size.samples is not None and not (passing := size.samples == size.hint).all():
                self._filters.append((size, size.hint))
                self._keep(passing)
        return int(size.hint)

    def own(self, size: Size) -> Size:
        """Brings in a number of an earlier trace, as a backward pass does those of its forward pass."""
        if not isinstance(size, Register) or size.trace is self:
            return size
        if size.trace not in self._imported:
            self._imported[size.trace] = None
            for guarded, _ in size.trace._filters:  # they hold already, but they keep the samples sensible
                if guarded.phase is Phase.SHAPES:
                    self.fix(guarded)
        if (key := (size.trace, size.index)) not in self._imported:
            if size.source:
                self._imported[key] = self._copied(size, self.apply(*size.source))
            else:
                given, self._imported[key] = self.extent(int(size.trace.latest[size.index]))
                self.borrowed.append((given, size))
        return self._imported[key]

    def _copied(self, original: Register, found: Size) -> Size:
        return found if type(original) is self.register_class else self.alias(found, type(original))

    def alias(self, size: Size, register_class: type[Register]) -> Size:
        """The same number as a register of another class, which nothing else is ever simplified to."""
        if type(size := self.own(size)) is int:
            return size
        made = register_class(self, size.hint, size.phase, size.samples)
        made.source = Op.ADD, size, 0
        self._emit(Op.COPY, made.index, size, 0)
        self._sampled += [made] * (made.samples is not None)
        return made

    def _simplified(self, op: Op, a: Size, b: Size, hint: int) -> Size:
        phase = max(size.phase for size in (a, b) if type(size) is not int)
        x, y = (size if type(size) is int else size.samples for size in (a, b))
        samples = _SAMPLED[op](x, y) if op in _SAMPLED and x is not None and y is not None else None
        same: Size = None
        if samples is not None:
            samples[0] = hint
            if not (samples == hint).all():
                same = self._by_samples.get(samples.tobytes())
                same = same if same is not None and same.phase <= phase else None
            elif op is Op.DIVIDE and type(b) is int and np.any(x % b):
                samples = None  # a staircase, whose next step no sample has reached
            else:
                same = hint
        made = self._new(hint, phase, samples if same is None else None)
        made.source = op, a, b
        self._emit(op, made.index, a, b)
        if same is None:
            return made
        self._emit(Op.GUARD, 0, made, same)
        return same

    def _new(self, hint: int, phase: Phase, samples: Array | None = None) -> Register:
        made = self.register_class(self, hint, phase, samples)
        if samples is not None:
            self._sampled.append(made)
            self._by_samples[samples.tobytes()] = made
        return made

    def _keep(self, passing: Array) -> None:
        self._moves, self._by_samples = self._moves[:, passing], {}
        for register in reversed(self._sampled):
            assert register.samples is not None
            register.samples = register.samples[passing]
            if type(register) is self.register_class:
                self._by_samples[register.samples.tobytes()] = register

    def _index(self, size: Size) -> int:
        if type(size) is not int:
            return int(size.index)
        if size not in self._constants:
            self._constants[size] = len(self.values)
            self.values.append(size)
        return self._constants[size]

    def _emit(self, op: Op, target: int, a: Size, b: Size) -> None:
        phase = max(size.phase for size in (a, b) if type(size) is not int)
        self.instructions[phase].append(Instruction(op, target, self._index(a), self._index(b)))
