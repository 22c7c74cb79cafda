"""What the CUDA and OpenCL devices share: everything but the calls into their drivers."""

import abc
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from isobrew.devices.base import KernelDevice, Launch, Resolve
from isobrew.devices.late_binding import TABLE_SLACK, Evaluator, LateBinding, LateLaunch, is_late, varies
from isobrew.devices.memory import Buffer, strided
from isobrew.ir.extent import greatest, hints, keep_within
from isobrew.ir.nodes import CHAIN
from isobrew.ir.types import FLOAT32, INT32, Array
from isobrew.plan.kernels import Kernel, Region, offset_table
from isobrew.plan.program import Placed

from . import contraction, loop, rows, tiles
from .source import Argument, GpuDispatch, Scratch, Table

SIZE_SPREAD = 4  # how far a contraction's rows may lie from those that its tile was chosen for


class BoundDispatch(NamedTuple):
    program: Any
    blocks: int
    threads: int
    arguments: list[Any]  # buffers' handles, and NumPy integers


LateStart = Callable[[Mapping[Hashable, Buffer], Array], Launch]


class GpuDevice(KernelDevice):
    processors: int
    compile_threads = 1

    def __init__(self) -> None:
        super().__init__()
        self._programs: dict[str, Any] = {}

    @abc.abstractmethod
    def build(self, source: str) -> Any:
        """Compiles a source whose kernel is called `run`."""

    @abc.abstractmethod
    def launcher(self, dispatches: list[BoundDispatch]) -> Launch: ...

    @abc.abstractmethod
    def late_launcher(self, dispatches: list[BoundDispatch]) -> LateStart:
        """Some arguments stand for buffers. It is given those, and each dispatch's blocks, for each size."""

    @abc.abstractmethod
    def read_span(self, buffer: Buffer, start: int, out: Array) -> None:
        """`start` counts elements of the array's type."""

    def choose_tile(self, kernel: Kernel) -> tiles.Choice:
        groups, rows, columns = kernel.extents
        choice = tiles.choose(*hints((groups, rows, columns, kernel.steps)), self.processors)
        # With symbolic sizes these are guards, so that sizes which this choice does not suit get another variant.
        keep_within(groups * rows, SIZE_SPREAD)
        partials = -(-kernel.steps // CHAIN) * groups * rows * columns
        return choice._replace(split=choice.split and partials <= tiles.MAX_PARTIAL)

    def panel_width(self, columns: int) -> int:
        return -(-columns // 4) * 4

    def read(self, placed: Placed, out: Array) -> None:
        assert isinstance(placed.buffer, Buffer)
        if not out.size:
            return
        if placed.is_row_major:
            self.read_span(placed.buffer, placed.offset, out)
            return
        reaches = [(extent - 1) * stride for extent, stride in zip(placed.shape, placed.strides, strict=True)]
        behind = -sum(reach for reach in reaches if reach < 0)
        span = np.empty(sum(map(abs, reaches)) + 1, placed.dtype)
        self.read_span(placed.buffer, placed.offset - behind, span)
        out[...] = strided(span, placed._replace(offset=behind))

    def dispatches(self, kernel: Kernel) -> list[GpuDispatch]:
        if kernel.spec.merges:
            return [rows.dispatch(kernel)]
        return contraction.dispatches(kernel, self.choose_tile(kernel)) if kernel.matmul else [loop.dispatch(kernel)]

    def sources(self, kernel: Kernel) -> list[str]:
        return [dispatch.source for dispatch in self.dispatches(kernel)]

    def bind(self, kernels: Sequence[Kernel], resolve: Resolve) -> Launch:
        self.dump_sources(kernels)
        return self.launcher(
            self.bind_dispatches([dispatch for kernel in kernels for dispatch in self.dispatches(kernel)], resolve)
        )

    def bind_dispatches(self, dispatches: list[GpuDispatch], resolve: Resolve) -> list[BoundDispatch]:
        scratch = self.allocate(4 * max(_scratch_sizes(dispatches), default=0))
        regions = self._constant_tables(dispatches)
        bound = []
        for program, dispatch in zip(self._built([each.source for each in dispatches]), dispatches, strict=True):
            given = [Region(scratch, 0) if isinstance(a, Scratch) else regions.get(a, a) for a in dispatch.arguments]
            handles = [resolve(a).handle for a in given if isinstance(a, Region)]
            integers = [np.int64(a.start) if isinstance(a, Region) else np.int32(a) for a in given]  # type: ignore[arg-type]
            bound.append(BoundDispatch(program, dispatch.blocks, dispatch.threads, handles + integers))
        return bound

    def bind_late(self, kernels: Sequence[Kernel], resolve: Resolve, late: LateBinding) -> LateLaunch:
        self.dump_sources(kernels)
        dispatches = [dispatch for kernel in kernels for dispatch in self.dispatches(kernel)]
        scratch = late.reserve(greatest(0, *_scratch_sizes(dispatches)), FLOAT32)
        regions = self._constant_tables(dispatches)
        regions |= {table: late.table(table.axes) for table in _tables(dispatches) if varies(table.axes)}
        dispatches[:0] = map(loop.dispatch, late.table_kernels)
        sizes = self.allocate(8 * sum(1 + len(dispatch.arguments) for dispatch in dispatches))
        programs = self._built([f"#define SIZES_IN_MEMORY\n{dispatch.source}" for dispatch in dispatches])
        bound, words = [], list[int]()
        for program, dispatch in zip(programs, dispatches, strict=True):
            given = [
                scratch if isinstance(a, Scratch) else regions[a] if isinstance(a, Table) else a
                for a in dispatch.arguments
            ]
            buffers = [a.buffer if is_late(a.buffer) else resolve(a).handle for a in given if isinstance(a, Region)]
            bound.append(BoundDispatch(program, 0, dispatch.threads, [*buffers, sizes.handle, np.int32(len(words))]))
            words += [dispatch.blocks, *(a.start if isinstance(a, Region) else a for a in given)]
        blocks = late.sizes.track([dispatch.blocks for dispatch in dispatches])
        return _LateLaunch(self, self.late_launcher(bound), sizes, late.sizes.track(words), blocks)

    def _built(self, sources: list[str]) -> list[Any]:
        if new := list({source: None for source in sources if source not in self._programs}):
            with ThreadPoolExecutor(self.compile_threads) as pool:
                self._programs.update(zip(new, pool.map(self.build, new), strict=True))
        return [self._programs[source] for source in sources]

    def _constant_tables(self, dispatches: list[GpuDispatch]) -> dict[Argument, Region]:
        tables = [table for table in _tables(dispatches) if not varies(table.axes)]
        entries = [offset_table(table.axes) for table in tables] + [np.zeros(TABLE_SLACK, np.int32)]
        buffer, starts = (
            self.upload(np.concatenate(entries), INT32).buffer,
            itertools.accumulate(map(len, entries), initial=0),
        )
        return {table: Region(buffer, start, INT32) for table, start in zip(tables, starts, strict=False)}


def _tables(dispatches: list[GpuDispatch]) -> list[Table]:
    return list({a: None for dispatch in dispatches for a in dispatch.arguments if isinstance(a, Table)})


def _scratch_sizes(dispatches: list[GpuDispatch]) -> list[int]:
    return [a.size for dispatch in dispatches for a in dispatch.arguments if isinstance(a, Scratch)]


class _LateLaunch(LateLaunch):
    _launch: Launch

    def __init__(self, device: GpuDevice, start: LateStart, sizes: Buffer, words: Array, blocks: Array) -> None:
        self._device, self._start, self._sizes, self._words, self._blocks = device, start, sizes, words, blocks

    def resize(self, sizes: Evaluator, buffers: Mapping[Hashable, Buffer]) -> None:
        self._device.write(self._sizes, self._words)
        self._launch = self._start(buffers, self._blocks)

    def __call__(self) -> None:
        self._launch()
