"""Finds pipelines: loops that a thread runs back to back on one slice of the samples or rows, then on the next.

What passes between them then stays in that thread's cache, and needs memory for one slice only.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Container, Iterable
from typing import NamedTuple

from isobrew.ir.nodes import Contraction, Loop, Scatter, values_read, values_written
from isobrew.ir.tensor import INTEGERS, Shape, Tensor, Value, replaced

from .aliasing import Aliasing

MAX_LOOPS = 16  # in a pipeline, which Ctrl-C cannot interrupt
MAX_PASSED = 4  # loops that a pipeline's members may be moved past
MIN_SLICES = 2  # for each thread
MAX_SLICES = 4096
LINE = 16  # elements in a cache line
BALANCE = 0.9  # the least fraction of the time that threads must be busy, when slices do not divide evenly


class Cores(NamedTuple):
    threads: int
    cache: int  # elements in each core's private cache


class SliceBuffer(NamedTuple):
    """One slice of a value that nothing outside its pipeline touches."""

    value: Value
    strides: Shape
    allocation: Value  # as large as the memory that it spans, for the allocator
    starts: tuple[int, ...] = ()  # for each band, how far into `value`, which is then the whole one, the memory starts


@dataclasses.dataclass
class Pipeline:
    axes: dict[Loop, int]  # the loops in order, and along which axis each is cut
    count: int = 1
    private: dict[Value, SliceBuffer] = dataclasses.field(default_factory=dict)
    strands: dict[Loop, int] = dataclasses.field(
        default_factory=dict
    )  # if no loop is cut, and slices are a scan's steps
    spans: dict[Loop, list[range]] = dataclasses.field(default_factory=dict)  # each slice's positions, for bands

    def slice(self, loop: Loop, index: int) -> Loop:
        """But for bands, all slices lower to one spec, and to numbers that are linear in the index."""
        axis = self.axes[loop]
        extent = len(self.spans[loop][index]) if self.spans else loop.shape[axis] // self.count
        start = self.spans[loop][index].start if self.spans else index * extent

        def cut(tensor: Tensor) -> Tensor:
            along, step = tensor.axis_steps[axis]
            part = tensor._replace(
                shape=replaced(tensor.shape, axis, extent), always_checked=tuple(tensor.out_of_bounds_axes())
            )
            if tensor.value in self.private and not self.spans:
                return part._replace(value=self.private[tensor.value].value)
            if not step:
                return part
            return part._replace(origin=replaced(tensor.origin, along, tensor.origin[along] + start * step))

        operands, targets = tuple(map(cut, loop.operands)), tuple(map(cut, loop.targets))
        part = dataclasses.replace(loop, shape=replaced(loop.shape, axis, extent), operands=operands, targets=targets)
        return part.with_factors(cut) if isinstance(part, Contraction) else part


def cuttable_axes(loop: Loop, aliasing: Aliasing) -> list[int]:
    """The axes that can be sliced: not the contiguous one, which vectors run along."""
    if isinstance(loop, Scatter) or loop.lookups or 0 in loop.shape:
        return []
    strides = aliasing[loop.targets[0].value].strides
    axis_steps = enumerate(loop.targets[0].axis_steps[: len(loop.shape) - isinstance(loop, Contraction)])
    return [axis for axis, (along, step) in axis_steps if step and strides[along] != 1 and loop.shape[axis] > 1]


def cut_sizes(loop: Loop, axis: int) -> tuple[int, int]:
    """The elements of the values that are cut along with the loop, and of those that each slice needs whole."""
    tensors = [t for t in (*loop.reads(), *loop.targets) if t.value is not INTEGERS]
    cut = {tensor.value for tensor in tensors if tensor.axis_steps[axis][1]}
    return sum(value.size for value in cut), sum(value.size for value in {t.value for t in tensors} - cut)


def _slab_axis(tensor: Tensor, axis: int) -> int | None:
    """The value's axis that `axis` cuts into equal slabs, if position i along `axis` touches only slab i."""
    along, step = tensor.axis_steps[axis]
    if step <= 0 or step * tensor.shape[axis] != tensor.value.shape[along]:
        return None
    low = high = tensor.origin[along]  # `reach` for this axis alone, since all of them would slow the first call
    for other, (extent, (moved, by)) in enumerate(zip(tensor.shape, tensor.axis_steps, strict=True)):
        if by and moved == along and other != axis:
            low, high = low + min((extent - 1) * by, 0), high + max((extent - 1) * by, 0)
    return along if low >= 0 and high < step else None


class _Accesses(NamedTuple):
    reads: list[Tensor]
    roots_read: set[Value]
    roots_written: set[Value]

    @property
    def roots(self) -> set[Value]:
        return self.roots_read | self.roots_written


class Slicer:
    def __init__(self, loops: list[Loop], aliasing: Aliasing, cores: Cores, lasting: Container[Value]) -> None:
        """`lasting` holds the values that are needed outside these loops."""
        self._loops, self._aliasing, self._cores, self._lasting = loops, aliasing, cores, lasting
        self._accesses = {
            loop: _Accesses(loop.reads(), self._roots(values_read(loop)), self._roots(values_written(loop)))
            for loop in loops
        }
        self._users = Counter(root for accesses in self._accesses.values() for root in accesses.roots)

    def pipelines(self, bands: Iterable[Pipeline]) -> list[Pipeline]:
        """All the loops, in an order in which they may run. Most stand alone, in one slice."""
        waiting, found = list(self._loops), []
        banded = {loop: pipeline for pipeline in bands for loop in pipeline.axes}
        while waiting:
            if waiting[-1] in banded:
                found.append(banded[waiting[-1]])
                del waiting[-len(found[-1].axes) :]
                continue
            last = waiting.pop()
            has_large = any(self._is_large(tensor.value) for tensor in self._accesses[last].reads)
            axes = cuttable_axes(last, self._aliasing) if has_large else ()
            tried = [self._grown(last, axis, waiting, banded) for axis in axes]
            pipeline = max(tried, key=lambda pipeline: len(pipeline.axes), default=Pipeline({last: 0}))
            if pipeline.count > 1:
                reach = MAX_LOOPS + MAX_PASSED
                waiting[-reach:] = [loop for loop in waiting[-reach:] if loop not in pipeline.axes]
                pipeline.private = self._private(pipeline)
            found.append(pipeline)
        return found[::-1]

    def _roots(self, values: Iterable[Value]) -> set[Value]:
        return {self._aliasing[value].root for value in values}

    def _is_large(self, value: Value) -> bool:
        return value is not INTEGERS and 4 * value.size > self._cores.threads * self._cores.cache

    def _grown(self, last: Loop, axis: int, earlier: list[Loop], banded: Container[Loop]) -> Pipeline:
        pipeline, passed = Pipeline({last: axis}), list[Loop]()
        for loop in reversed(earlier):
            if len(pipeline.axes) == MAX_LOOPS or len(passed) == MAX_PASSED or loop in banded:
                break
            joining = (
                None if any(self._conflict(loop, other) for other in passed) else self._joining_axis(loop, pipeline)
            )
            if joining is not None and (count := self._count(axes := {loop: joining} | pipeline.axes)):
                pipeline = Pipeline(axes, count)
            else:
                passed.append(loop)
        return pipeline

    def _conflict(self, first: Loop, second: Loop) -> bool:
        earlier, later = self._accesses[first], self._accesses[second]
        return bool(earlier.roots_written & later.roots_read or earlier.roots & later.roots_written)

    def _joining_axis(self, loop: Loop, pipeline: Pipeline) -> int | None:
        """An axis along which each slice of the loop writes just what the same slice of the pipeline reads of it."""
        roots, written = self._accesses[loop].roots, self._accesses[loop].roots_written
        if any(roots & self._accesses[member].roots_written for member in pipeline.axes):
            return None
        wanted = {
            (tensor.value, _slab_axis(tensor, axis))
            for member, axis in pipeline.axes.items()
            if written & self._accesses[member].roots_read
            for tensor in self._accesses[member].reads
            if tensor.value is not INTEGERS and self._aliasing[tensor.value].root in written
        }
        values = {value for value, _ in wanted}
        if not any(map(self._is_large, values)) or any(along is None for _, along in wanted):
            return None
        # Another value in the same memory, such as a second piece of a Concat, counts too.
        wanted_roots = self._roots(values)
        shared = [target for target in loop.targets if self._aliasing[target.value].root in wanted_roots]
        for axis in cuttable_axes(loop, self._aliasing):
            if wanted == {(target.value, _slab_axis(target, axis)) for target in shared}:
                return axis
        return None

    def _count(self, axes: dict[Loop, int]) -> int:
        """The fewest slices that fit in a cache, or 0 if there are none that share out well and pay."""
        threads, cache = self._cores
        sizes = [cut_sizes(loop, axis) for loop, axis in axes.items()]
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

    def _private(self, pipeline: Pipeline) -> dict[Value, SliceBuffer]:
        inside = Counter(root for loop in pipeline.axes for root in self._accesses[loop].roots)
        private = {}
        for loop, axis in pipeline.axes.items():
            for value, target in {target.value: target for target in loop.targets}.items():
                root, _, strides = self._aliasing[value]
                if root is value and value not in self._lasting and 1 < inside[value] == self._users[value]:
                    along = target.axis_steps[axis][0]
                    private[value] = slice_buffer(value, strides, along, value.shape[along] // pipeline.count)
        return private


def slice_buffer(whole: Value, strides: Shape, along: int, extent: int) -> SliceBuffer:
    shape = replaced(whole.shape, along, extent)
    outer = [axis for axis, stride in enumerate(strides) if stride > strides[along] and shape[axis] > 1]
    strides = tuple(s // whole.shape[along] * extent if axis in outer else s for axis, s in enumerate(strides))
    size = math.prod(shape)
    if outer and strides[planes := max(outer, key=strides.__getitem__)] % (8 * LINE) == 0:
        # Planes that are read side by side, as Winograd's points are, must not all fall in one set of the cache.
        strides, size = replaced(strides, planes, strides[planes] + LINE), size + LINE * shape[planes]
    return SliceBuffer(Value(shape, dtype=whole.dtype), strides, Value((size,), dtype=whole.dtype))
