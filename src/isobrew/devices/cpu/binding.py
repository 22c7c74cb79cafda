"""Binds kernels to compiled functions, memory and tasks."""

import functools
import itertools
import math
from array import array
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from isobrew.devices.base import Resolve
from isobrew.devices.late_binding import Evaluator, LateBinding, LateLaunch, is_late, varies
from isobrew.devices.memory import Buffer
from isobrew.devices.movable import MovableBuffer
from isobrew.ir.extent import equal, greatest, hint, is_symbolic, least, unsampled
from isobrew.ir.size_trace import Phase, Size, indices_of
from isobrew.ir.types import Array
from isobrew.plan.kernels import Axes, Kernel, Region, in_pipelines, offset_table
from isobrew.plan.scans import in_scan
from isobrew.plan.stages import Arena

from . import bands, contraction, loop, scans, short_products, slices, threads, transposing
from .isa import InstructionSet
from .jit import address_of
from .neighbours import neighbours_of
from .relocation import Address, LateRelocations, Relocations
from .rows import specialized
from .tile import RegisterTile

INTERRUPT_INTERVAL = 2**33  # a thread's products, or a few tenths of a second, between two checks for Ctrl-C
BRIEF = 2**18  # products, or some microseconds
ACCESS = 16  # products that take as long as a map's load or store
RESIDENT = 2**17  # elements of weights that stay in a core's cache from one step of a scan to the next
STEP_WEIGHT = 4  # a scan's maps are shared out sooner, since its threads are waiting for them already


class CpuDispatch(NamedTuple):
    """A compiled function, its arguments, and the number of tasks to call it for."""

    function: int
    words: list[int]
    tasks: int


@functools.cache
def _compiled(source: Callable[..., str], *args: Any) -> int:
    return address_of(source(*args), args[-1])


def _updates(kernel: Kernel) -> bool:
    """Whether it overwrites an input."""
    buffers = (kernel.regions[access.region or 0].buffer for access in kernel.spec.stored)
    return not all(isinstance(buffer, Arena | MovableBuffer) for buffer in buffers)


def _work_before_updates(pipelines: Sequence[Sequence[Kernel]]) -> list[int]:
    """Each pipeline's cost in products, up to the first that overwrites an input."""
    found = []
    for pipeline in pipelines:
        found.append(0)
        for kernel in pipeline:
            if _updates(kernel):
                return found
            loads, stores = len(kernel.spec.loads), len(kernel.spec.stored)
            each = kernel.steps if kernel.matmul else ACCESS * (kernel.steps * loads + stores)
            found[-1] += unsampled(kernel.outputs) * each
    return found


def _work_is_known(kernels: Sequence[Kernel]) -> bool:
    """Whether `_work_before_updates` counts all of it. How far a scatter or a While goes is up to the data."""
    return not any(_updates(kernel) or kernel.spec.scatter for kernel in kernels)


def _segments(steps: "array[int]", work: Sequence[int], thread_count: int) -> list["array[int]"]:
    """Python sees Ctrl-C between segments. None starts after the first update, so all are made or none is."""
    cuts, done = [0], 0
    for position, more in enumerate(work):
        if done > INTERRUPT_INTERVAL * thread_count:
            cuts, done = [*cuts, threads.STEP_WORDS * position], 0
        done += more
    return [steps[start:stop] for start, stop in itertools.pairwise([*cuts, len(steps)]) if start < stop]


class _Binding:
    """Steps for `threads.run`, and everything that their addresses point to."""

    _segments: list["array[int]"]
    _threads: int
    _is_brief: bool
    _relocate: Callable[[], None]

    def __init__(self, isa: InstructionSet, thread_count: int, resolve: Resolve) -> None:
        self._isa, self._resolve, self._thread_count = isa, resolve, thread_count
        self._tables: dict[Axes, Array] = {}
        self._memory: dict[object, Buffer] = {}
        self._scans: list[Array] = []  # their records
        self._is_running = False

    def __call__(self) -> None:
        if self._is_running:  # this may be a child that was forked while another thread was here
            for record in self._scans:
                scans.clear(record)
        self._is_running = True
        for steps in self._segments:
            self._relocate()
            threads.run(steps, self._isa, self._threads, self._is_brief)
        self._is_running = False

    def _note_scans(self, pipelines: Sequence[Sequence[Kernel]], arguments: Array, starts: Sequence[int]) -> None:
        self._scans = [arguments[start:] for each, start in zip(pipelines, starts, strict=True) if in_scan(each[0])]

    def _address(self, region: Region, thread: int, offset: int = 0) -> int:
        if region.buffer not in self._memory:
            self._memory[region.buffer] = self._resolve(region)
        memory = self._memory[region.buffer]
        start = memory.address
        if region.buffer is Arena.SCRATCH:
            start += thread * memory.nbytes // self._thread_count
        start += region.dtype.itemsize * (region.start + offset)
        return Address(start, memory) if isinstance(memory, MovableBuffer) else start

    def _table(self, axes: Axes) -> int:
        if axes not in self._tables:
            self._tables[axes] = offset_table(axes)
        return self._tables[axes].ctypes.data

    def _tile(self, tile: RegisterTile) -> int:
        return _compiled(contraction.source_of_tile, tile, self._isa)

    def _dispatch(self, kernel: Kernel, thread_count: int, thread: int = 0, repeats: bool = False) -> CpuDispatch:
        words = [self._address(region, thread) for region in kernel.regions]
        words += [*map(self._table, kernel.tables), *kernel.numbers]
        if not kernel.matmul:
            has_tail, parts = loop.schedule(kernel, self._isa, thread_count, STEP_WEIGHT if repeats else 1)
            shortcuts = transposing.loads_of(kernel), neighbours_of(kernel)
            function = _compiled(transposing.source, specialized(kernel), has_tail, *shortcuts, self._isa)
            return CpuDispatch(function, words + parts, math.prod(parts))
        (left, right, *_), plan = kernel.matmul, contraction.schedule(kernel, self._isa, thread_count, repeats)
        # A scan's weights are in a cache from the step before, so prefetches would only take the place of loads.
        tiles = [tile._replace(prefetches=1) if repeats else tile for tile in (plan.short, plan.tall)]
        fused = short_products.specialization(kernel, plan._replace(short=tiles[0]), self._isa)
        words += [0, 0] if fused else map(self._tile, tiles)
        words += [self._address(left.region, thread, left.offset)]
        words += map(self._table, (left.groups, left.rows, left.depth))
        words += [self._address(right.region, thread, right.offset), self._table(right.groups), *plan.numbers]
        if kernel.matmul.units:
            units = kernel.matmul.units.factor
            words += [self._address(units.region, thread, units.offset), *map(self._table, units[2:])]
        if fused:
            function = _compiled(short_products.source, kernel.spec, fused, self._isa)
            return CpuDispatch(function, words, plan.tasks)
        return CpuDispatch(
            _compiled(contraction.source, kernel.spec, plan.specialization, self._isa), words, plan.tasks
        )

    def _whole(self, pipeline: Sequence[Kernel]) -> CpuDispatch:
        """For a lone kernel, or a scan's."""
        return self._scan(pipeline) if in_scan(pipeline[0]) else self._dispatch(pipeline[0], self._thread_count)

    def _scan(self, kernels: Sequence[Kernel]) -> CpuDispatch:
        """Strands run side by side, unless a strand's weights need the caches of all the cores."""
        strands: dict[int | None, list[scans.Entry]] = {}
        count, weights = self._thread_count, 0
        for kernel in kernels:
            assert kernel.slices
            both = kernel, kernel.slices.second
            (function, first, tasks), second = (self._dispatch(each, count, repeats=True) for each in both)
            strands.setdefault(kernel.slices.strand, []).append(scans.Entry(function, tasks, first, second.words))
            weights += hint(kernel.matmul.depth) * hint(kernel.extents[-1]) if kernel.matmul else 0
            steps = kernel.slices.number
        most = count if weights > RESIDENT * len(strands) else max(count // len(strands), 1)
        workers = least(most, greatest(*(entry.tasks for strand in strands.values() for entry in strand)))
        words = scans.record(list(strands.values()), steps, workers, count)
        return CpuDispatch(_compiled(scans.source, self._isa), words, workers * len(strands))


class Bound(_Binding):
    def __init__(self, isa: InstructionSet, thread_count: int, kernels: Sequence[Kernel], resolve: Resolve) -> None:
        super().__init__(isa, thread_count, resolve)
        self._arguments, self._records = array("q"), []
        self._relocate = relocations = Relocations(self._arguments)
        pipelines, steps = in_pipelines(kernels), []
        self._band_counts = [len(first.slices.bands) if first.slices else 0 for first, *_ in pipelines]
        for pipeline in pipelines:
            is_sliced = pipeline[0].slices and not in_scan(pipeline[0])
            function, words, tasks = self._sliced(pipeline) if is_sliced else self._whole(pipeline)
            steps.append((function, 8 * len(self._arguments), tasks))
            self._records.append((len(self._arguments), len(pipeline)))
            relocations.extend(words)
        first = self._arguments.buffer_info()[0]
        self._steps = array("q", [word for function, at, tasks in steps for word in (function, first + at, tasks)])
        self._threads = min(thread_count, max((tasks for *_, tasks in steps), default=1))
        work = _work_before_updates(pipelines)
        self._segments = _segments(self._steps, work, thread_count)
        self._is_brief = _work_is_known(kernels) and sum(work) < BRIEF
        self._note_scans(pipelines, np.frombuffer(self._arguments, np.int64), [start for start, _ in self._records])

    def run(self) -> Sequence[int]:
        self._relocate()
        return threads.run_with_clock(self._steps, self._isa, self._threads)

    def shares(self) -> list[list[float]]:
        """For each step, the part of its time so far that each of its kernels took."""
        ticks = [self._ticks(*record, count) for record, count in zip(self._records, self._band_counts, strict=True)]
        return [[(own + 1) / (sum(step) + len(step)) for own in step] for step in ticks]

    def _ticks(self, start: int, kernels: int, band_count: int) -> list[int]:
        if kernels == 1:
            return [0]
        starts = bands.starts(self._arguments, start, band_count) or [start]
        return list(map(sum, zip(*(self._arguments[slices.ticks(each, kernels)] for each in starts), strict=True)))

    def _banded(self, pipeline: Sequence[Kernel]) -> CpuDispatch:
        def entry(kernel: Kernel) -> tuple[int, int, list[int], list[int], list[int]]:
            function, words, tasks = self._dispatch(kernel, 1)
            return function, tasks, words, words, self._dispatch(kernel, 1, thread=1).words

        by_band = zip(*(kernel.slices.bands for kernel in pipeline if kernel.slices), strict=True)
        records = [slices.record(list(map(entry, band))) for band in by_band]
        words = bands.record(_compiled(slices.source, self._isa), records)
        return CpuDispatch(_compiled(bands.source, self._isa), words, len(records))

    def _sliced(self, pipeline: Sequence[Kernel]) -> CpuDispatch:
        if pipeline[0].slices and pipeline[0].slices.bands:
            return self._banded(pipeline)
        entries = []
        for kernel in pipeline:
            assert kernel.slices
            function, words, tasks = self._dispatch(kernel, 1)
            others = self._dispatch(kernel.slices.second, 1).words, self._dispatch(kernel, 1, thread=1).words
            entries.append((function, tasks, words, *others))
            count = kernel.slices.number
        return CpuDispatch(_compiled(slices.source, self._isa), slices.record(entries), count)


class BoundLate(_Binding, LateLaunch):
    def __init__(
        self, isa: InstructionSet, thread_count: int, kernels: Sequence[Kernel], resolve: Resolve, late: LateBinding
    ) -> None:
        super().__init__(isa, thread_count, resolve)
        self._late = late
        self._bases: dict[Hashable, Size] = {}
        pipelines = in_pipelines(kernels)
        dispatches = list(map(self._whole, pipelines))
        dispatches[:0] = [self._dispatch(kernel, thread_count) for kernel in late.table_kernels]
        pipelines[:0] = [[kernel] for kernel in late.table_kernels]
        arguments = late.sizes.track([word for dispatch in dispatches for word in dispatch.words])
        starts = [0, *itertools.accumulate(len(dispatch.words) for dispatch in dispatches)][:-1]
        first, steps = arguments.ctypes.data, []
        for (function, _, tasks), start in zip(dispatches, starts, strict=True):
            steps += [function, first + 8 * start, tasks]
        self._note_scans(pipelines, arguments, starts)
        work = _work_before_updates(pipelines)
        self._work_is_known = _work_is_known(kernels)
        self._steps, self._work = late.sizes.track(steps), late.sizes.track(work)
        self._totals = late.sizes.track([greatest(1, *{tasks: None for *_, tasks in dispatches}), sum(work)])
        self._base_inputs = indices_of(list(self._bases.values()))

    def resize(self, sizes: Evaluator, buffers: Mapping[Hashable, Buffer]) -> None:
        self._relocate = LateRelocations(sizes, self._base_inputs, [buffers.get(key, key) for key in self._bases])
        steps, (tasks, work) = array("q", self._steps.tobytes()), self._totals.tolist()
        self._threads, self._is_brief = min(self._thread_count, tasks), self._work_is_known and work < BRIEF
        self._segments = _segments(steps, self._work.tolist() if work > INTERRUPT_INTERVAL else (), self._thread_count)

    def _address(self, region: Region, thread: int, offset: int = 0) -> int:
        start = region.dtype.itemsize * unsampled(region.start + offset)
        if not (is_late(region.buffer) or isinstance(region.buffer, MovableBuffer)):
            return super()._address(region._replace(start=0), thread) + start
        if region.buffer not in self._bases:
            self._bases[region.buffer] = self._late.sizes.unknown(Phase.ADDRESSES)
        address: int = self._bases[region.buffer] + start
        return address

    def _table(self, axes: Axes) -> int:
        return self._address(self._late.table(axes), 0) if varies(axes) else super()._table(axes)

    def _tile(self, tile: RegisterTile) -> int:
        """Compiles a tile of every height, and picks one at launch."""
        if not is_symbolic(tile.rows):
            return super()._tile(tile)
        heights, compiled = range(1, self._isa.tile_rows[tile.vectors - 1] + 1), super()._tile
        return sum(equal(tile.rows, rows) * compiled(tile._replace(rows=rows)) for rows in heights)
