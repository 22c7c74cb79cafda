"""The CPU device: binds kernels to compiled functions, memory and tasks."""

import functools
import itertools
import math
import time
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from isobrew.devices.base import Buffer, HostDevice, KernelDevice, Launch, Resolve
from isobrew.ir.types import Array
from isobrew.plan.kernels import Axes, Kernel, Region, in_pipelines, offset_table
from isobrew.plan.slicing import Cores
from isobrew.plan.stages import Arena

from . import contraction, loop, slices, threads
from .isa import InstructionSet
from .jit import address_of
from .tile import tile_source

INTERRUPT_INTERVAL = 2**33  # a thread's products, or a few tenths of a second, between two checks for Ctrl-C
CACHE = 2**18  # elements in a core's level 2 cache
ACCESS = 16  # products that take as long as a map's load or store


class CpuDispatch(NamedTuple):
    """A compiled function, its arguments, and the number of tasks to call it for."""

    function: int
    words: list[int]
    tasks: int


@functools.cache
def _compiled(source: Callable[..., str], *args: Any) -> int:
    return address_of(source(*args), args[-1])


class CpuDevice(HostDevice, KernelDevice):
    name = "cpu"

    def __init__(self, isa: InstructionSet, thread_count: int) -> None:
        super().__init__()
        self.isa, self.threads = isa, thread_count
        self.cores = Cores(thread_count, CACHE)
        self.description = f"{isa.name}, {thread_count} thread{'s' * (thread_count > 1)}"

    def panel_width(self, columns: int) -> int:
        return contraction.panel_width(columns, self.isa)

    def bind(self, kernels: Sequence[Kernel], resolve: Resolve) -> Launch:
        self.dump_sources(kernels)
        return _Bound(self, kernels, resolve)

    def sources(self, kernel: Kernel) -> list[str]:
        thread_count = 1 if kernel.slices else self.threads
        if not kernel.matmul:
            return [loop.source(kernel.spec, loop.schedule(kernel, self.isa, thread_count)[0], self.isa)]
        plan = contraction.schedule(kernel, self.isa, thread_count)
        tiles = [tile_source(tile, self.isa) for tile in (plan.short, plan.tall)]
        return [contraction.source(kernel.spec, plan.specialization, self.isa), *tiles]

    def time_kernels(self, kernels: Sequence[Kernel], resolve: Resolve, repeats: int) -> list[float]:
        if not kernels:
            return []
        bound, start = _Bound(self, kernels, resolve), time.perf_counter()
        clocks = np.array([bound.run() for _ in range(repeats)])
        tick = (time.perf_counter() - start) / max(clocks[-1, -1] - clocks[0, 0], 1)
        seconds = np.median(np.diff(clocks), axis=0).clip(0.5) * tick  # on Arm a kernel can end within one tick
        return [taken * share for taken, shares in zip(seconds, bound.shares(), strict=True) for share in shares]


def _cuts(pipelines: Sequence[Sequence[Kernel]], budget: int) -> list[int]:
    """Where to return to Python so that it sees Ctrl-C. Never after the first update, so all are made or none is."""
    cuts, work = [0], 0
    for position, pipeline in enumerate(pipelines):
        if work > budget:
            cuts, work = [*cuts, position], 0
        for kernel in pipeline:
            spec = kernel.spec
            stored = [spec.scatter[0]] if spec.scatter else [access for access, _ in spec.stores]
            if any(isinstance(kernel.regions[access.region or 0].buffer, Buffer) for access in stored):
                return [*cuts, len(pipelines)]
            each = kernel.steps if kernel.matmul else ACCESS * (kernel.steps * len(spec.loads) + len(stored))
            work += kernel.outputs * each
    return [*cuts, len(pipelines)]


class _Bound:
    """Steps for `threads.run`, and everything that their addresses point to."""

    def __init__(self, device: CpuDevice, kernels: Sequence[Kernel], resolve: Resolve) -> None:
        self._isa, self._resolve, self._thread_count = device.isa, resolve, device.threads
        self._tables: dict[Axes, Array] = {}
        self._memory: dict[object, tuple[Array, int]] = {}
        self._arguments, self._records = array("q"), []
        pipelines, steps = in_pipelines(kernels), []
        for pipeline in pipelines:
            function, words, tasks = (
                self._sliced(pipeline) if pipeline[0].slices else self._dispatch(pipeline[0], device.threads)
            )
            steps.append((function, 8 * len(self._arguments), tasks))
            self._records.append((len(self._arguments), len(pipeline)))
            self._arguments.extend(words)
        first = self._arguments.buffer_info()[0]
        self._steps = array("q", [word for function, at, tasks in steps for word in (function, first + at, tasks)])
        self._threads = min(device.threads, max((tasks for *_, tasks in steps), default=1))
        cuts = itertools.pairwise(
            threads.STEP_WORDS * cut for cut in _cuts(pipelines, INTERRUPT_INTERVAL * device.threads)
        )
        self._segments = [self._steps[start:stop] for start, stop in cuts if start < stop]

    def __call__(self) -> None:
        for steps in self._segments:
            threads.run(steps, self._isa, self._threads)

    def run(self) -> Sequence[int]:
        return threads.run(self._steps, self._isa, self._threads)

    def shares(self) -> list[list[float]]:
        """For each step, the part of its time so far that each of its kernels took."""
        ticks = [self._arguments[slices.ticks(start, count)] if count > 1 else [0] for start, count in self._records]
        return [[(own + 1) / (sum(step) + len(step)) for own in step] for step in ticks]

    def _address(self, region: Region, thread: int, offset: int = 0) -> int:
        if region.buffer not in self._memory:
            memory = self._resolve(region).handle
            self._memory[region.buffer] = memory, memory.ctypes.data
        memory, start = self._memory[region.buffer]
        if region.buffer is Arena.SCRATCH:
            start += thread * memory.nbytes // self._thread_count
        return start + region.dtype.itemsize * (region.start + offset)

    def _table(self, axes: Axes) -> int:
        if axes not in self._tables:
            self._tables[axes] = offset_table(axes)
        return self._tables[axes].ctypes.data

    def _sliced(self, pipeline: Sequence[Kernel]) -> CpuDispatch:
        entries = []
        for kernel in pipeline:
            assert kernel.slices
            function, words, tasks = self._dispatch(kernel, 1)
            others = self._dispatch(kernel.slices.second, 1).words, self._dispatch(kernel, 1, thread=1).words
            entries.append((function, tasks, words, *others))
            count = kernel.slices.number
        return CpuDispatch(_compiled(slices.source, self._isa), slices.record(entries), count)

    def _dispatch(self, kernel: Kernel, thread_count: int, thread: int = 0) -> CpuDispatch:
        words = [self._address(region, thread) for region in kernel.regions]
        words += [*map(self._table, kernel.tables), *kernel.numbers]
        if not kernel.matmul:
            specialization, parts = loop.schedule(kernel, self._isa, thread_count)
            return CpuDispatch(
                _compiled(loop.source, kernel.spec, specialization, self._isa), words + parts, math.prod(parts)
            )
        (left, right, *_), plan = kernel.matmul, contraction.schedule(kernel, self._isa, thread_count)
        words += [_compiled(tile_source, tile, self._isa) for tile in (plan.short, plan.tall)]
        words += [self._address(left.region, thread, left.offset)]
        words += map(self._table, (left.groups, left.rows, left.depth))
        words += [self._address(right.region, thread, right.offset), self._table(right.groups), *plan.numbers]
        return CpuDispatch(
            _compiled(contraction.source, kernel.spec, plan.specialization, self._isa), words, plan.tasks
        )
