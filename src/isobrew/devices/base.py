"""What every device offers, and the part that all devices with compiled kernels share."""

from __future__ import annotations

import abc
import contextlib
import itertools
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from isobrew.ir.dump import dump, requested_dumps
from isobrew.ir.extent import hint
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.types import FLOAT32, Array, DType, Real, held_as
from isobrew.locks import ProcessLock
from isobrew.plan.kernels import Kernel, Region, at_present_sizes, in_pipelines
from isobrew.plan.planner import Plan, make_plan
from isobrew.plan.printing import kernel_title, slices_text
from isobrew.plan.program import Placed, Program
from isobrew.plan.scans import in_scan
from isobrew.plan.slicing import Cores
from isobrew.plan.stages import Arena, Stage

from .late_binding import LateBinding, LateLaunch, is_late
from .late_literals import LateLiterals
from .memory import Buffer, host_zeros, strided


class KernelTiming(NamedTuple):
    serial: int  # when the kernel's first operation was traced
    kind: str
    seconds: float
    operations: int  # a contraction's multiplications and additions
    bytes: int


Cuts = tuple[frozenset[Hashable], ...]  # of buffers


class Executable(abc.ABC):
    outputs: list[Placed]
    nbytes: int  # of the memory that it holds

    @abc.abstractmethod
    def run(self, stamp: Hashable = ()) -> None:
        """Starts the program. `stamp` must change whenever a constant parameter has."""

    def run_in_parts(self, cuts: Cuts, stamp: Hashable = ()) -> Iterator[int]:
        """Like `run`, but yields each cut's index once the last kernel that uses its buffers has been started.

        A device without kernels yields none.
        """
        self.run(stamp)
        yield from ()

    def profile(self, repeats: int) -> list[KernelTiming]:
        """Times each kernel of a program that has run. Its outputs stay valid; updates are repeated."""
        return []


class Device(abc.ABC):
    name: str
    description: str
    real: Real = np.float32
    shares_host_memory = False  # then a buffer's handle is a `host_zeros` array

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> Buffer: ...

    @abc.abstractmethod
    def write(self, buffer: Buffer, array: Array) -> None:
        """Copies a flat array to the start of a buffer. The array may change as soon as this returns."""

    @abc.abstractmethod
    def read(self, placed: Placed, out: Array) -> None:
        """Waits for what has been started, and copies to a contiguous array."""

    @abc.abstractmethod
    def compile(self, program: Program) -> Executable: ...

    def synchronize(self) -> None:  # noqa: B027
        """Waits for what has been started."""

    def borrow(self, array: Any, convert: Callable[[Any], Any]) -> Any:
        """Another library's array, converted, if it is in this device's memory already. Otherwise None."""
        return None

    def reading(self, arrays: Iterable[Any]) -> contextlib.AbstractContextManager[None]:
        """Entered once the arrays' copies have been started. After it their owner may change them."""
        return contextlib.nullcontext()

    def write_borrowed(self, buffer: Buffer, array: Any) -> None:
        raise NotImplementedError

    def export(self, placed: Placed) -> Any:
        """A copy of the kind that `borrow` takes."""
        raise NotImplementedError

    @default_float_mode()
    def upload(self, array: Array, dtype: DType = FLOAT32) -> Placed:
        held = np.ravel(array).astype(held_as(dtype, self.real), copy=False)
        buffer = self.allocate(held.nbytes)
        self.write(buffer, held)
        return buffer.row_major(array.shape, held.dtype)

    def download(self, placed: Placed) -> Array:
        array = np.empty(placed.shape, placed.dtype)
        self.read(placed, array)
        return array


class HostDevice(Device):
    """A device whose buffers are NumPy arrays."""

    shares_host_memory = True

    def allocate(self, nbytes: int) -> Buffer:
        return Buffer(host_zeros(nbytes), nbytes)

    def write(self, buffer: Buffer, array: Array) -> None:
        if buffer.handle is not array:
            np.ndarray(array.shape, array.dtype, buffer.handle)[...] = array

    def read(self, placed: Placed, out: Array) -> None:
        out[...] = self.array(placed)  # NumPy does nothing if they are the same memory

    @staticmethod
    def array(placed: Placed) -> Array:
        assert isinstance(placed.buffer, Buffer)
        return strided(placed.buffer.handle, placed)


Launch = Callable[[], None]
Resolve = Callable[[Region], Buffer]


class KernelDevice(Device):
    """A device that runs the planner's kernels."""

    cores: Cores | None = None  # of a device whose threads have caches of their own
    reads_blocks_in_place = False
    overlaps_kernels = False

    def __init__(self) -> None:
        self.setups: WeakValueDictionary[Hashable, _Setup] = WeakValueDictionary()

    @abc.abstractmethod
    def panel_width(self, columns: int) -> int: ...

    @abc.abstractmethod
    def bind(self, kernels: Sequence[Kernel], resolve: Resolve) -> Launch:
        """Compiles what is not compiled yet, and returns a function that starts the kernels in order."""

    @abc.abstractmethod
    def bind_late(self, kernels: Sequence[Kernel], resolve: Resolve, late: LateBinding) -> LateLaunch:
        """Like `bind`, for kernels with symbolic numbers. It compiles all that any size will need."""

    @abc.abstractmethod
    def sources(self, kernel: Kernel) -> list[str]:
        """The code that `bind` compiles for a kernel."""

    def plan(self, program: Program) -> Plan:
        return make_plan(program, self.panel_width, self.cores, self.reads_blocks_in_place, self.overlaps_kernels)

    def dump_sources(self, kernels: Sequence[Kernel]) -> None:
        """For `bind` to call first, so that the code is printed whether or not it is in a cache, or compiles."""
        if "source" in requested_dumps():
            users: dict[str, dict[str, None]] = {}
            for number, kernel in enumerate(kernels):
                for source in self.sources(kernel):
                    users.setdefault(source, {})[f"kernel {number} ({kernel_title(kernel)})"] = None
            for source, titles in users.items():
                dump(f"source of {', '.join(titles)}", [source.strip()])

    def time_kernels(self, kernels: Sequence[Kernel], resolve: Resolve, repeats: int) -> list[float]:
        """The median seconds of each kernel, run in turn so that caches are as a real pass leaves them."""
        launches = [self.bind([kernel], resolve) for kernel in kernels]
        seconds = np.empty((repeats, len(launches)))
        for repeat, i in np.ndindex(seconds.shape):
            start = time.perf_counter()
            launches[i]()
            self.synchronize()
            seconds[repeat, i] = time.perf_counter() - start
        return list(np.median(seconds, axis=0))

    @default_float_mode()  # constants are rounded to float32 as they are compiled
    def compile(self, program: Program) -> Executable:
        return Resizable(self, program) if program.sizes else _Planned(self, program)


class _Setup:
    """Packed weights and the like. Programs that differ only in their input's size share one."""

    def __init__(self, device: KernelDevice, stage: Stage) -> None:
        self.arena = arena = device.allocate(stage.arena_size)
        self._launch = device.bind(stage.kernels, _resolver({Arena.SETUP: arena}))
        self._stamp: Hashable = None
        self._lock = ProcessLock()  # nets that share their weights may run in different threads

    def refresh(self, stamp: Hashable) -> None:
        if self._stamp != stamp:
            with self._lock.own():
                if self._stamp != stamp:
                    self._stamp = None  # in case of Ctrl-C
                    self._launch()
                    self._stamp = stamp


def _resolver(buffers: dict[Hashable, Buffer]) -> Callable[[Region | Placed], Buffer]:
    return lambda place: place.buffer if isinstance(place.buffer, Buffer) else buffers[place.buffer]


class _Kernels(Executable):
    """A program's plan, with its setup stage and its literals in memory."""

    _launch: Launch

    def __init__(self, device: KernelDevice, program: Program) -> None:
        plan = device.plan(program)
        # With other constants a program has other stamps, so it would pack again while this one may be running.
        constants = program.parameters - program.updates.keys()
        key = plan.setup.kernels, *(placed.buffer for value, placed in program.inputs.items() if value in constants)
        setup = device.setups.get(key) or _Setup(device, plan.setup)
        if plan.setup.kernels:  # or else all programs without one would share a lock
            setup = device.setups.setdefault(key, setup)
        self._buffers: dict[Hashable, Buffer] = {Arena.SETUP: setup.arena}
        for value, array in plan.literals.items():
            self._buffers[value] = device.upload(array, value.dtype).buffer  # type: ignore[assignment]
        self._device, self._setup, self._stage, self._resolve = device, setup, plan.main, _resolver(self._buffers)
        self.outputs, self._late_literals = plan.outputs, plan.late_literals

    def run(self, stamp: Hashable = ()) -> None:
        self._setup.refresh(stamp)
        self._launch()

    def _timings(self, kernels: Sequence[Kernel], resolve: Resolve, repeats: int) -> list[KernelTiming]:
        """A scan's kernel is timed at its first step, which counts for all."""
        planned = self._stage.kernels
        kernels = [kernel._replace(slices=None) if in_scan(kernel) else kernel for kernel in kernels]
        seconds, timings = self._device.time_kernels(kernels, resolve, repeats), []
        if any(map(in_scan, planned)):
            self._launch()  # since the outputs are now those of one step
        for kernel, whole, work, taken in zip(kernels, planned, self._stage.work, seconds, strict=True):
            steps = hint(whole.slices.number) if whole.slices and in_scan(whole) else 1
            shape = "x".join(map(str, kernel.extents))
            kind = "contract" if kernel.is_contraction else "fold" if kernel.spec.depth else "map"
            operations = 2 * steps * kernel.outputs * kernel.steps if kernel.is_contraction else 0
            over = "" if kind == "map" else f" over {kernel.steps}"
            sliced = f", {slices_text(whole.slices)}" if whole.slices else ""
            title = f"{'rows' if kernel.spec.merges and kind == 'map' else kind} {shape}{over}{sliced}"
            timings.append(KernelTiming(work.serial, title, steps * taken, operations, steps * work.bytes))
        return timings


class _Planned(_Kernels):
    def __init__(self, device: KernelDevice, program: Program) -> None:
        super().__init__(device, program)
        own = {Arena.MAIN: device.allocate(self._stage.arena_size)}
        if device.cores and self._stage.scratch_size:
            own[Arena.SCRATCH] = device.allocate(device.cores.threads * self._stage.scratch_size)
        self._buffers.update(own.items())
        self._launch = device.bind(self._stage.kernels, self._resolve)
        self.outputs = [placed._replace(buffer=self._resolve(placed)) for placed in self.outputs]
        self.nbytes = sum(buffer.nbytes for buffer in own.values())
        self._stretches: dict[Cuts, list[Launch]] = {}

    def run_in_parts(self, cuts: Cuts, stamp: Hashable = ()) -> Iterator[int]:
        self._setup.refresh(stamp)
        if cuts not in self._stretches:
            self._stretches[cuts] = self._cut(cuts) if cuts else [self._launch]
        for index, launch in enumerate(self._stretches[cuts]):
            launch()
            if index < len(cuts):
                yield index

    def _cut(self, cuts: Cuts) -> list[Launch]:
        kernels, ends = self._stage.kernels, [0]
        pipelines = in_pipelines(kernels)
        pipeline_ends = zip(pipelines, itertools.accumulate(map(len, pipelines)), strict=True)
        last_use = {buffer: end for pipeline, end in pipeline_ends for kernel in pipeline for buffer in kernel.buffers}
        for buffers in cuts:
            ends.append(max([ends[-1], *(last_use.get(buffer, 0) for buffer in buffers)]))
        return [self._device.bind(kernels[a:b], self._resolve) for a, b in itertools.pairwise([*ends, len(kernels)])]

    def profile(self, repeats: int) -> list[KernelTiming]:
        return self._timings(self._stage.kernels, self._resolve, repeats)


class Resizable(_Kernels):
    """A program with symbolic extents. Its caller owns the main arena, and its `outputs` are symbolic too."""

    nbytes = 0

    def __init__(self, device: KernelDevice, program: Program) -> None:
        super().__init__(device, program)
        assert program.sizes
        late = LateBinding(program.sizes, self._stage.arena_size)
        self._launch = launch = device.bind_late(self._stage.kernels, self._resolve, late)
        self.resize, self.arena_size = launch.resize, late.arena_size
        self.late_literals = LateLiterals(device, program.sizes, self._late_literals)
        self.outputs = [p if is_late(p.buffer) else p._replace(buffer=self._resolve(p)) for p in self.outputs]

    def profile_in(self, buffers: Mapping[Hashable, Buffer], repeats: int) -> list[KernelTiming]:
        kernels = [at_present_sizes(kernel) for kernel in self._stage.kernels]
        return self._timings(kernels, _resolver({**self._buffers, **buffers}), repeats)
