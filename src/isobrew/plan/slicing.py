"""Finds runs of loops that a thread can take through together, one slice of the samples or of the rows at a time.

What passes between them then stays in that thread's cache, and needs memory for one slice only.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Container, Iterable
from typing import NamedTuple

from isobrew.ir.nodes import Contraction, Loop, Scatter, values_read, values_written
from isobrew.ir.tensor import INTEGERS, Shape, Tensor, Value, overhanging, replaced

from .homes import Homes

MAX_LOOPS = 16  # in a run, which Ctrl-C cannot interrupt
MAX_PASSED = 4  # loops that a run's members may be moved past
MIN_SLICES = 2  # for each thread
MAX_SLICES = 4096
LINE = 16  # elements in a cache line
BALANCE = 0.9  # the part of the time for which threads have a slice


class Cores(NamedTuple):
    threads: int
    cache: int  # elements that each keeps to itself


class Small(NamedTuple):
    """One slice of a value that nothing outside its run touches."""

    value: Value
    strides: Shape
    room: Value  # stands for the memory that it spans


@dataclasses.dataclass
class Run:
    axes: dict[Loop, int]  # the loops in order, and along which axis each is cut
    count: int = 1
    private: dict[Value, Small] = dataclasses.field(default_factory=dict)

    def slice(self, loop: Loop, index: int) -> Loop:
        """Any two slices lower to one form, and to numbers that move in step with the index."""
        axis = self.axes[loop]
        extent = loop.shape[axis] // self.count

        def cut(tensor: Tensor) -> Tensor:
            along, step = tensor.moves[axis]
            part = tensor._replace(shape=replaced(tensor.shape, axis, extent), guarded=tuple(tensor.overhangs()))
            if tensor.value in self.private:
                return part._replace(value=self.private[tensor.value].value)
            if not step:
                return part
            return part._replace(origin=replaced(tensor.origin, along, tensor.origin[along] + index * extent * step))

        operands, targets = tuple(map(cut, loop.operands)), tuple(map(cut, loop.targets))
        part = dataclasses.replace(loop, shape=replaced(loop.shape, axis, extent), operands=operands, targets=targets)
        if isinstance(part, Contraction):
            part.left, part.right = cut(part.left), cut(part.right)
        return part


def _slab_axis(tensor: Tensor, axis: int) -> int | None:
    """The axis of its value that falls into even slabs, if each step along `axis` stays within the next slab."""
    along, step = tensor.moves[axis]
    if step <= 0 or step * tensor.shape[axis] != tensor.value.shape[along]:
        return None
    slab, first = replaced(tensor.value.shape, along, step), replaced(tensor.shape, axis, 1)
    return None if along in overhanging(slab, first, tensor.moves, tensor.origin) else along


class _Facts(NamedTuple):
    reads: list[Tensor]
    roots_read: set[Value]
    roots_written: set[Value]

    @property
    def roots(self) -> set[Value]:
        return self.roots_read | self.roots_written


class Slicer:
    def __init__(self, loops: list[Loop], homes: Homes, cores: Cores, lasting: Container[Value]) -> None:
        """`lasting` holds the values that are needed outside these loops."""
        self._loops, self._homes, self._cores, self._lasting = loops, homes, cores, lasting
        self._facts = {
            loop: _Facts(loop.reads(), self._roots(values_read(loop)), self._roots(values_written(loop)))
            for loop in loops
        }
        self._users = Counter(root for facts in self._facts.values() for root in facts.roots)

    def runs(self) -> list[Run]:
        """All the loops, in an order in which they may run. Most stand alone, in one slice."""
        waiting, found = list(self._loops), []
        while waiting:
            last = waiting.pop()
            has_large = any(self._is_large(tensor.value) for tensor in self._facts[last].reads)
            tried = [self._grown(last, axis, waiting) for axis in (self._axes(last) if has_large else ())]
            run = max(tried, key=lambda run: len(run.axes), default=Run({last: 0}))
            if run.count > 1:
                reach = MAX_LOOPS + MAX_PASSED
                waiting[-reach:] = [loop for loop in waiting[-reach:] if loop not in run.axes]
                run.private = self._private(run)
            found.append(run)
        return found[::-1]

    def _roots(self, values: Iterable[Value]) -> set[Value]:
        return {self._homes[value].root for value in values}

    def _is_large(self, value: Value) -> bool:
        return value is not INTEGERS and 4 * value.size > self._cores.threads * self._cores.cache

    def _axes(self, loop: Loop) -> list[int]:
        """Those that can be cut without cutting vectors."""
        if isinstance(loop, Scatter) or loop.lookups or 0 in loop.shape:
            return []
        strides = self._homes[loop.targets[0].value].strides
        moves = enumerate(loop.targets[0].moves[: len(loop.shape) - isinstance(loop, Contraction)])
        return [axis for axis, (along, step) in moves if step and strides[along] != 1 and loop.shape[axis] > 1]

    def _grown(self, last: Loop, axis: int, earlier: list[Loop]) -> Run:
        run, passed = Run({last: axis}), list[Loop]()
        for loop in reversed(earlier):
            if len(run.axes) == MAX_LOOPS or len(passed) == MAX_PASSED:
                break
            joining = None if any(self._clash(loop, other) for other in passed) else self._joining_axis(loop, run)
            if joining is not None and (count := self._count(axes := {loop: joining} | run.axes)):
                run = Run(axes, count)
            else:
                passed.append(loop)
        return run

    def _clash(self, first: Loop, second: Loop) -> bool:
        earlier, later = self._facts[first], self._facts[second]
        return bool(earlier.roots_written & later.roots_read or earlier.roots & later.roots_written)

    def _joining_axis(self, loop: Loop, run: Run) -> int | None:
        """An axis along which each slice of the loop writes just what the same slice of the run reads of it."""
        roots, written = self._facts[loop].roots, self._facts[loop].roots_written
        if any(roots & self._facts[member].roots_written for member in run.axes):
            return None
        wanted = {
            (tensor.value, _slab_axis(tensor, axis))
            for member, axis in run.axes.items()
            if written & self._facts[member].roots_read
            for tensor in self._facts[member].reads
            if tensor.value is not INTEGERS and self._homes[tensor.value].root in written
        }
        values = {value for value, _ in wanted}
        if not any(map(self._is_large, values)) or any(along is None for _, along in wanted):
            return None
        # Another value in the same memory, such as a second piece of a Concat, counts too.
        wanted_roots = self._roots(values)
        shared = [target for target in loop.targets if self._homes[target.value].root in wanted_roots]
        for axis in self._axes(loop):
            if wanted == {(target.value, _slab_axis(target, axis)) for target in shared}:
                return axis
        return None

    def _count(self, axes: dict[Loop, int]) -> int:
        """The fewest slices that fit in a cache, or 0 if there are none that share out well and pay."""
        threads, cache = self._cores
        sizes = [self._sizes(loop, axis) for loop, axis in axes.items()]
        common, largest = math.gcd(*(loop.shape[axis] for loop, axis in axes.items())), max(sizes)[0]
        count = 0
        for n in range(MIN_SLICES * threads, min(common, MAX_SLICES) + 1):
            if common % n == 0 and n >= BALANCE * threads * -(-n // threads):
                count = n
                if 2 * largest <= n * cache:
                    break
        return count if count > 1 and all(self._pays(count, *size) for size in sizes) else 0

    def _pays(self, count: int, cut: int, whole: int) -> bool:
        """Each slice reads the weights again, which is free only while they too stay in the cache."""
        return 4 * whole <= self._cores.cache or count * whole <= cut

    def _sizes(self, loop: Loop, axis: int) -> tuple[int, int]:
        """The elements of the values that are cut along with the loop, and of those that each slice needs whole."""
        tensors = [t for t in (*self._facts[loop].reads, *loop.targets) if t.value is not INTEGERS]
        cut = {tensor.value for tensor in tensors if tensor.moves[axis][1]}
        return sum(value.size for value in cut), sum(value.size for value in {t.value for t in tensors} - cut)

    def _private(self, run: Run) -> dict[Value, Small]:
        inside = Counter(root for loop in run.axes for root in self._facts[loop].roots)
        private = {}
        for loop, axis in run.axes.items():
            for value, target in {target.value: target for target in loop.targets}.items():
                root, _, strides = self._homes[value]
                if root is value and value not in self._lasting and 1 < inside[value] == self._users[value]:
                    private[value] = _small(value.shape, strides, target.moves[axis][0], run.count)
        return private


def _small(whole: Shape, strides: Shape, along: int, count: int) -> Small:
    shape = replaced(whole, along, whole[along] // count)
    outer = [axis for axis, stride in enumerate(strides) if stride > strides[along] and shape[axis] > 1]
    strides = tuple(stride // count if axis in outer else stride for axis, stride in enumerate(strides))
    size = math.prod(shape)
    if outer and strides[planes := max(outer, key=strides.__getitem__)] % (8 * LINE) == 0:
        # Planes that are walked side by side, as Winograd's points are, must not all fall in one set of the cache.
        strides, size = replaced(strides, planes, strides[planes] + LINE), size + LINE * shape[planes]
    return Small(Value(shape), strides, Value((size,)))
