"""The CUDA runtime, through CuPy. All work goes on the default stream, where other libraries expect it."""

import contextlib
import ctypes
import math
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import nvrtc, runtime

from isobrew.devices.base import Launch, Resolve
from isobrew.devices.cache import cached
from isobrew.devices.late_binding import is_late
from isobrew.devices.memory import Buffer
from isobrew.errors import DeviceError
from isobrew.interruptions import call_all
from isobrew.ir.types import Array
from isobrew.locks import cached_property
from isobrew.plan.kernels import Kernel
from isobrew.plan.program import Placed

from . import overlap
from .block_tiles import MMA, WGMMA
from .branches import in_branches
from .device import BoundDispatch, GpuDevice
from .process import ADVICE, claim_driver
from .scans import LateStart
from .staging import LARGE, Staging, Wait

# NVRTC is called directly because CuPy's own compile path turns on flush-to-zero.
OPTIONS = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
DLPACK_CUDA = 2
INITIALIZATION_ERROR = 3
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # a CUfunction_attribute
FIRST_WITH_MMA, HOPPER = (8, 0), (9, 0)  # compute capabilities. No later one has wgmma.


def device_count() -> int:
    claim_driver("cuda")
    try:
        return int(runtime.getDeviceCount())
    except (runtime.CUDARuntimeError, RuntimeError) as error:
        is_forked = getattr(error, "status", None) == INITIALIZATION_ERROR  # after another library had used CUDA
        raise DeviceError(
            f"CUDA is not usable: {error}" + f". If this process was forked, {ADVICE}" * is_forked
        ) from None


class _NamingErrors(contextlib.AbstractContextManager[None]):
    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, cupy.cuda.memory.OutOfMemoryError):
            raise DeviceError(f"{self._name} is out of memory: {error}") from None


class CudaDevice(GpuDevice):
    compile_threads = min(os.cpu_count() or 1, 16)
    team = 4
    overlaps_kernels = True

    def __init__(self, index: int) -> None:
        super().__init__()
        self.name, self._index = f"cuda:{index}", index
        properties = runtime.getDeviceProperties(index)
        self.description = f"{properties['name'].decode()}, {properties['totalGlobalMem'] / 2**30:.0f} GiB"
        self.processors = properties["multiProcessorCount"]
        self.shared_bytes = max(properties["sharedMemPerBlock"], properties.get("sharedMemPerBlockOptin", 0))
        capability = properties["major"], properties["minor"]
        is_hopper = capability == HOPPER
        self.tensor_instructions = (MMA,) * (capability >= FIRST_WITH_MMA) + (WGMMA,) * is_hopper
        self._options = (*OPTIONS, "-arch=sm_{}{}".format(*capability) + "a" * is_hopper)
        self._overlaps = (
            properties["major"] >= overlap.FIRST_CAPABILITY and runtime.driverGetVersion() >= overlap.FIRST_DRIVER
        )
        self._capturing, self._naming_errors = threading.RLock(), _NamingErrors(self.name)
        try:
            self._compiler_version = nvrtc.getVersion()
        except RuntimeError as error:
            raise DeviceError(f"CUDA's run-time compiler is not usable: {error}") from None

    def current(self) -> contextlib.AbstractContextManager[None]:
        """A call enters this a dozen times, so it switches only if it has to."""
        claim_driver("cuda")
        if runtime.getDevice() == self._index and not cupy.cuda.get_current_stream(self._index).ptr:
            return self._naming_errors
        return self._switched()

    @contextlib.contextmanager
    def _switched(self) -> Iterator[None]:
        with self._naming_errors, cupy.cuda.Device(self._index), cupy.cuda.Stream.null:
            yield

    def allocate(self, nbytes: int) -> Buffer:
        with self.current():
            return Buffer(cupy.empty(max(nbytes, 1), np.uint8), nbytes)

    def write(self, buffer: Buffer, array: Array) -> None:
        array = np.ascontiguousarray(array).reshape(-1).view(np.uint8)

        def send(offset: int, piece: Array) -> Wait:
            (buffer.handle.data + offset).copy_from_host_async(piece.ctypes.data, piece.nbytes)
            sent = cupy.cuda.Stream.null.record(cupy.cuda.Event(disable_timing=True))
            return lambda: sent.synchronize()

        with self.current():
            if runtime.pointerGetAttributes(array.ctypes.data).type:  # pinned, so the GPU reads it where it is
                send(0, array)()
            elif array.size >= LARGE:
                self._staging.upload(array, send)
            else:  # pageable memory is staged before the call returns, so this need not wait for the GPU
                buffer.handle.data.copy_from_host_async(array.ctypes.data, array.nbytes)

    @cached_property
    def _staging(self) -> Staging:
        return Staging(lambda nbytes: cupyx.empty_pinned(nbytes, np.uint8))

    def read_span(self, buffer: Buffer, start: int, out: Array) -> None:
        with self.current():
            (buffer.handle.data + start * out.itemsize).copy_to_host(out.ctypes.data, out.nbytes)

    def synchronize(self) -> None:
        with self.current():
            cupy.cuda.Stream.null.synchronize()

    def borrow(self, array: Any, convert: Callable[[Any], Any]) -> Any:
        claim_driver("cuda")
        if not hasattr(array, "__dlpack_device__") or tuple(array.__dlpack_device__()) != (DLPACK_CUDA, self._index):
            return None
        # An array's library makes our stream wait for its current one. CuPy's must be asked before we replace it.
        callers = cupy.cuda.get_current_stream(self._index)
        with self.current():
            _wait(cupy.cuda.Stream.null, callers)
            return convert(array if isinstance(array, cupy.ndarray) else cupy.from_dlpack(array))

    def write_borrowed(self, buffer: Buffer, array: Any) -> None:
        with self.current():
            if array.flags.c_contiguous:
                buffer.handle.data.copy_from_device_async(array.data, array.nbytes)
            else:
                cupy.copyto(cupy.ndarray(array.shape, array.dtype, buffer.handle.data), array)

    @contextlib.contextmanager
    def reading(self, arrays: Iterable[Any]) -> Iterator[None]:
        """No stream but CuPy's can be told to wait, so for other libraries the host does, while the kernels run."""
        copied = None
        if not all(isinstance(array, np.ndarray | cupy.ndarray) for array in arrays):
            with self.current():
                copied = cupy.cuda.Stream.null.record(cupy.cuda.Event(disable_timing=True))
        yield
        if copied:
            copied.synchronize()

    def export(self, placed: Placed) -> Any:
        """On the caller's stream, since CuPy's pool hands freed memory to the stream that allocated it."""
        assert isinstance(placed.buffer, Buffer)
        callers, each = cupy.cuda.get_current_stream(self._index), placed.dtype.itemsize
        with self.current(), callers:
            _wait(callers, cupy.cuda.Stream.null)
            start, strides = placed.buffer.handle.data + each * placed.offset, [each * s for s in placed.strides]
            if placed.is_row_major:
                copy = cupy.ndarray(placed.shape, placed.dtype)
                copy.data.copy_from_device_async(start, copy.nbytes)
            else:
                copy = cupy.ndarray(placed.shape, placed.dtype, start, tuple(strides)).copy(order="C")
            _wait(cupy.cuda.Stream.null, callers)  # the next call writes over the original
            return copy

    def build(self, source: str) -> Any:
        def compiled() -> bytes:
            program = nvrtc.createProgram(source, "kernel.cu", (), ())
            try:
                nvrtc.compileProgram(program, self._options)
                return bytes(nvrtc.getCUBIN(program))
            except nvrtc.NVRTCError as error:
                raise DeviceError(
                    f"{self.name} cannot compile a kernel: {error}\n{nvrtc.getProgramLog(program)}"
                ) from None
            finally:
                nvrtc.destroyProgram(program)

        code = cached(f"{self._compiler_version} {self._options}\n{source}", compiled)
        with self.current():
            module = cupy.cuda.function.Module()
            module.load(code)
            function = module.get_function("run")
            if "#define TENSOR_CORES 1" in source:
                self._allow_shared_memory(function)
            return function

    def _allow_shared_memory(self, function: Any) -> None:
        """A launch gets more than 48 KiB only if its kernel has asked."""
        pointer = ctypes.c_void_p(function.ptr)
        if status := overlap.driver().cuFuncSetAttribute(pointer, MAX_DYNAMIC_SHARED_SIZE_BYTES, self.shared_bytes):
            raise DeviceError(f"{self.name} cannot give a kernel its shared memory: error {status}")

    def launcher(self, dispatches: list[BoundDispatch]) -> Launch:
        """The second run captures a graph, so that what runs only once does not pay for one."""
        graph, has_run = None, False

        def launch() -> None:
            nonlocal graph, has_run
            with self.current():
                if has_run and dispatches:
                    graph = graph or self.capture(dispatches)
                    graph.launch()
                else:
                    _start(dispatches)
                has_run = True

        return launch

    def late_launcher(self, dispatches: list[BoundDispatch]) -> LateStart:
        """Keeps a graph for each class of similar sizes, with grids as large as any of them has needed."""
        graphs: dict[int, tuple[list[int], Array, Any]] = {}

        def start(buffers: Mapping[Hashable, Buffer], blocks: Array) -> Launch:
            size_class = round(math.log2(1 + blocks.sum()))
            addresses = [buffer.handle.data.ptr for buffer in buffers.values()]
            captured_at, grids, graph = graphs.get(size_class, ([], np.zeros_like(blocks), None))
            if dispatches and (captured_at != addresses or (blocks > grids).any()):
                grids = np.where(blocks > grids, blocks + blocks // 2 + 1, grids)
                resolved = [
                    each._replace(
                        blocks=grid, arguments=[buffers[a].handle if is_late(a) else a for a in each.arguments]
                    )
                    for each, grid in zip(dispatches, grids.tolist(), strict=True)
                    if grid
                ]
                with self.current():
                    graph = self.capture(resolved)
                graphs[size_class] = addresses, grids, graph

            def launch() -> None:
                if graph:
                    with self.current():
                        graph.launch()

            return launch

        return start

    def capture(self, dispatches: list[BoundDispatch]) -> Any:
        places = in_branches([dispatch.task for dispatch in dispatches])
        count = 1 + max((place.branch for place in places), default=0)
        first, *others = streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(count)]
        ends = dict.fromkeys(position for place in places for position in place.awaits)
        with self._capturing:
            first.begin_capture()
            try:
                for stream in others:
                    _wait(stream, first)
                for position, (dispatch, (branch, awaits)) in enumerate(zip(dispatches, places, strict=True)):
                    with streams[branch] as stream:
                        for earlier in awaits:
                            stream.wait_event(ends[earlier])
                        if self._overlaps and not awaits:
                            overlap.start_overlapping(dispatch, stream.ptr)
                        else:
                            _start([dispatch])
                        if position in ends:
                            ends[position] = stream.record(cupy.cuda.Event(disable_timing=True))
            finally:
                for stream in others:
                    _wait(first, stream)
                graph = first.end_capture()
            return graph

    def time_dispatches(self, dispatches: list[BoundDispatch], repeats: int) -> float:
        """Seconds for the dispatches, from a graph of several rounds: a launch can take longer than its kernel."""
        with self.current():
            graph, before, after = self.capture(dispatches * repeats), cupy.cuda.Event(), cupy.cuda.Event()
            graph.launch()
            before.record()
            graph.launch()
            after.record()
            after.synchronize()
            return float(cupy.cuda.get_elapsed_time(before, after)) / 1000 / repeats

    def time_kernels(self, kernels: Sequence[Kernel], resolve: Resolve, repeats: int) -> list[float]:
        return [
            self.time_dispatches(self.bind_dispatches(self.dispatches(kernel), resolve), repeats) for kernel in kernels
        ]


def _start(dispatches: list[BoundDispatch]) -> None:
    call_all(
        (each.program, (each.blocks,), (each.threads,), tuple(each.arguments), each.shared_bytes) for each in dispatches
    )


def _wait(stream: Any, earlier: Any) -> None:
    """Makes a stream wait for what has been queued on another."""
    if stream.ptr != earlier.ptr:
        stream.wait_event(earlier.record(cupy.cuda.Event(disable_timing=True)))
