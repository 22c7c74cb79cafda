"""What the CUDA and OpenCL devices share: everything but the calls into their drivers."""

import abc
import contextvars
import functools
import itertools
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from isobrew.devices.base import KernelDevice, Launch, Resolve
from isobrew.devices.late_binding import TABLE_SLACK, Evaluator, LateBinding, LateLaunch, is_late, varies
from isobrew.devices.memory import Buffer, strided
from isobrew.errors import DeviceError
from isobrew.ir.extent import greatest, is_symbolic, keep_within
from isobrew.ir.nodes import CHAIN
from isobrew.ir.types import FLOAT32, INT32, Array
from isobrew.locks import cached_property
from isobrew.plan.kernels import Kernel, Region, offset_table
from isobrew.plan.program import Placed
from isobrew.plan.scans import in_scan

from . import block_contraction, block_tiles, box_rows, contraction, loop, rows, scans, short_rows, tiles
from .branches import Task, task_of
from .exact_sums import sums_are_exact
from .scans import LateStart
from .source import Argument, GpuDispatch, Scratch, Table
from .stacking import stacked

SIZE_SPREAD = 4  # how far a contraction's rows may lie from those that its tile was chosen for
_ON_TRIAL = contextvars.ContextVar[tuple[str, ...]]("the instruction that is being tested", default=())


class BoundDispatch(NamedTuple):
    program: Any
    blocks: int
    threads: int
    arguments: list[Any]  # buffers' handles, and NumPy integers
    shared_bytes: int = 0
    task: Task | None = None


Resize = Callable[[Mapping[Hashable, Buffer]], Launch]  # for the present sizes
Track = Callable[[list[int]], Array]


class _Memory(NamedTuple):
    """Where the arguments lie, for dispatches that read their integers from a buffer."""

    tables: Mapping[Argument, Region]
    scratch: Region
    resolve: Resolve
    is_late: Callable[[Hashable], bool] = lambda _: False

    def _given(self, dispatch: GpuDispatch) -> list[int | Region]:
        return [
            self.scratch if isinstance(a, Scratch) else self.tables[a] if isinstance(a, Table) else a
            for a in dispatch.arguments
        ]

    def buffers(self, dispatch: GpuDispatch) -> list[Any]:
        regions = (a for a in self._given(dispatch) if isinstance(a, Region))
        return [region.buffer if self.is_late(region.buffer) else self.resolve(region).handle for region in regions]

    def words(self, dispatches: list[GpuDispatch]) -> list[int]:
        """Each dispatch's blocks, and then its integers."""
        given = (a for dispatch in dispatches for a in (dispatch.blocks, *self._given(dispatch)))
        return [a.start if isinstance(a, Region) else a for a in given]


class GpuDevice(KernelDevice):
    processors: int
    shared_bytes: int  # the most that a block of threads can have
    compile_threads = 1
    launch_nanoseconds = tiles.LAUNCH_NANOSECONDS
    reads_blocks_in_place = True
    team = 1  # threads that share a short row: 4 where they can shuffle
    tensor_instructions: tuple[str, ...] = ()  # as `block_tiles` names them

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
        """Some arguments stand for buffers. It is given those, and each dispatch's blocks or 0, for each size."""

    @abc.abstractmethod
    def read_span(self, buffer: Buffer, start: int, out: Array) -> None:
        """`start` counts elements of the array's type."""

    def choose_tile(self, kernel: Kernel) -> tiles.Choice:
        groups, rows, columns = kernel.extents
        shape = contraction.shape_of(kernel)
        choice = tiles.choose(shape, self.processors, self.launch_nanoseconds, is_symbolic(rows))
        # With symbolic sizes these are guards, so that sizes which this choice does not suit get another variant.
        keep_within(groups * rows, SIZE_SPREAD)
        partials = -(-kernel.steps // CHAIN) * groups * rows * columns
        return choice._replace(split=choice.split and partials <= tiles.MAX_PARTIAL)

    @cached_property
    def exact_instructions(self) -> tuple[str, ...]:
        """Those that may multiply blocks. They are tested when first wanted, so float32 does not wait for that."""
        sound = tuple(filter(self._is_exact, self.tensor_instructions))
        self.description += ", block16 on tensor cores" if sound else ", block16 with plain fma"
        return sound

    def _is_exact(self, instruction: str) -> bool:
        trial = contextvars.Context()  # apart from any trace that is under way
        trial.run(_ON_TRIAL.set, (instruction,))
        try:
            fault = None if trial.run(sums_are_exact, self) else "does not add blocks exactly"
        except (DeviceError, RuntimeError) as error:  # the latter are the driver's
            cause = str(error).partition("\n")[0]  # a compiler's log may follow
            fault = f"cannot be used ({cause})"
        if fault:
            print(
                f"isobrew: {self.name} is slower, with the same results, as its {instruction} {fault}", file=sys.stderr
            )
        return not fault

    def choose_block_tile(self, kernel: Kernel) -> block_tiles.Tile:
        groups, rows, _, _ = kernel.extents
        keep_within(groups * rows, SIZE_SPREAD)
        shape, instructions = block_tiles.shape_of(kernel), _ON_TRIAL.get() or self.exact_instructions
        return block_tiles.choose(shape, instructions, self.shared_bytes, self.processors, is_symbolic(rows))

    def is_bound_by_arguments(self, kernels: Sequence[Kernel]) -> bool:
        """Whether passing their integers would take longer than reading them from memory."""
        return False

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
        if kernel.spec.factors:
            return [block_contraction.dispatch(kernel, self.choose_block_tile(kernel))]
        if kernel.spec.box:
            return [box_rows.dispatch(kernel)]
        if kernel.spec.length:
            return [short_rows.dispatch(kernel, self.team)]
        if kernel.spec.merges:
            return [rows.dispatch(kernel)]
        return contraction.dispatches(kernel, self.choose_tile(kernel)) if kernel.matmul else [loop.dispatch(kernel)]

    def sources(self, kernel: Kernel) -> list[str]:
        return [dispatch.source for dispatch in self.dispatches(kernel)]

    def bind(self, kernels: Sequence[Kernel], resolve: Resolve) -> Launch:
        self.dump_sources(kernels)
        launches = []
        for run in scans.in_runs(kernels):
            dispatches = self._dispatches_of(run)
            if (is_scan := any(map(in_scan, run))) or self.is_bound_by_arguments(run):
                scratch = Region(self.allocate(4 * max(_scratch_sizes(dispatches), default=0)), 0)
                given = dispatches, _Memory(self._constant_tables(dispatches), scratch, resolve), _as_words
                launches.append((self._bind_scan(run, *given) if is_scan else self._bind_run(*given))({}))
            else:
                launches.append(self.launcher(self.bind_dispatches(dispatches, resolve)))
        return _in_turn(launches)

    def _dispatches_of(self, run: Sequence[Kernel]) -> list[GpuDispatch]:
        """For a scan, those of its first two periods."""
        if any(map(in_scan, run)):
            run = [scans.at_step(kernel, step) for step in range(2 * scans.PERIOD) for kernel in run]
        else:
            run = stacked(run)
        found = [(kernel, self.dispatches(kernel)) for kernel in run]
        return [
            each._replace(task=task_of(kernel, any(_scratch_sizes(own)))) if kernel.footprint else each
            for kernel, own in found
            for each in own
        ]

    def bind_dispatches(self, dispatches: list[GpuDispatch], resolve: Resolve) -> list[BoundDispatch]:
        scratch = self.allocate(4 * max(_scratch_sizes(dispatches), default=0))
        regions = self._constant_tables(dispatches)
        bound = []
        for program, dispatch in zip(self._built([each.source for each in dispatches]), dispatches, strict=True):
            given = [Region(scratch, 0) if isinstance(a, Scratch) else regions.get(a, a) for a in dispatch.arguments]
            handles = [resolve(a).handle for a in given if isinstance(a, Region)]
            integers = [np.int64(a.start) if isinstance(a, Region) else np.int32(a) for a in given]  # type: ignore[arg-type]
            bound.append(
                BoundDispatch(
                    program, dispatch.blocks, dispatch.threads, handles + integers, dispatch.shared_bytes, dispatch.task
                )
            )
        return bound

    def bind_late(self, kernels: Sequence[Kernel], resolve: Resolve, late: LateBinding) -> LateLaunch:
        self.dump_sources(kernels)
        runs = [(run, self._dispatches_of(run)) for run in scans.in_runs(kernels)]
        dispatches = [dispatch for _, own in runs for dispatch in own]
        scratch = late.reserve(greatest(0, *_scratch_sizes(dispatches)), FLOAT32)
        regions = self._constant_tables(dispatches)
        regions |= {table: late.table(table.axes) for table in _tables(dispatches) if varies(table.axes)}
        runs[0][1][:0] = map(loop.dispatch, late.table_kernels)
        memory, track = _Memory(regions, scratch, resolve, is_late), late.sizes.track
        return _LateLaunch(
            [
                self._bind_scan(run, own, memory, track)
                if any(map(in_scan, run))
                else self._bind_run(own, memory, track)
                for run, own in runs
            ]
        )

    def _bind_run(self, dispatches: list[GpuDispatch], memory: _Memory, track: Track) -> Resize:
        bound, sizes = self._with_sizes_in_memory(dispatches, memory)
        start, words = self.late_launcher(bound), track(memory.words(dispatches))
        blocks = track([dispatch.blocks for dispatch in dispatches])

        def resize(buffers: Mapping[Hashable, Buffer]) -> Launch:
            self.write(sizes, words)
            return start(buffers, blocks)

        return resize

    def _bind_scan(self, run: list[Kernel], dispatches: list[GpuDispatch], memory: _Memory, track: Track) -> Resize:
        assert run[0].slices
        period = dispatches[: len(dispatches) // 2]
        assert [each.source for each in dispatches] == [each.source for each in 2 * period]
        bound, sizes = self._with_sizes_in_memory(scans.ROUNDS * period, memory)
        places = [int(each.arguments[-1]) for each in bound[: len(period)]]
        steps = [k * scans.PERIOD // len(period) for k in range(len(period))]
        words = track([run[0].slices.number, *memory.words(dispatches)])
        return scans.Chunks(self.late_launcher(bound), functools.partial(self.write, sizes), words, places, steps)

    def _with_sizes_in_memory(
        self, dispatches: list[GpuDispatch], memory: _Memory
    ) -> tuple[list[BoundDispatch], Buffer]:
        """And the buffer that their `words` go in."""
        starts = list(itertools.accumulate((1 + len(dispatch.arguments) for dispatch in dispatches), initial=0))
        sizes = self.allocate(8 * starts[-1])
        programs = self._built([f"#define SIZES_IN_MEMORY\n{dispatch.source}" for dispatch in dispatches])
        return [
            BoundDispatch(
                program,
                0,
                dispatch.threads,
                [*memory.buffers(dispatch), sizes.handle, np.int32(start)],
                dispatch.shared_bytes,
            )
            for program, dispatch, start in zip(programs, dispatches, starts, strict=False)
        ], sizes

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


def _as_words(words: list[int]) -> Array:
    return np.array(words, np.int64)


def _tables(dispatches: list[GpuDispatch]) -> list[Table]:
    return list({a: None for dispatch in dispatches for a in dispatch.arguments if isinstance(a, Table)})


def _scratch_sizes(dispatches: list[GpuDispatch]) -> list[int]:
    return [a.size for dispatch in dispatches for a in dispatch.arguments if isinstance(a, Scratch)]


def _in_turn(launches: list[Launch]) -> Launch:
    def launch() -> None:
        for each in launches:
            each()

    return launch if len(launches) > 1 else launches[0]


class _LateLaunch(LateLaunch):
    _launch: Launch

    def __init__(self, runs: list[Resize]) -> None:
        self._runs = runs

    def resize(self, sizes: Evaluator, buffers: Mapping[Hashable, Buffer]) -> None:
        self._launch = _in_turn([resize(buffers) for resize in self._runs])

    def __call__(self) -> None:
        self._launch()
