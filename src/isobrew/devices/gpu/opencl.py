"""The OpenCL runtime, through pyopencl. Drivers keep their own caches of compiled kernels."""

import contextlib
import ctypes
import functools
import sys
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from isobrew.devices.base import Executable, Launch
from isobrew.devices.late_binding import is_late
from isobrew.devices.memory import Buffer
from isobrew.errors import DeviceError
from isobrew.interruptions import call_all
from isobrew.ir.types import Array
from isobrew.locks import cached_property
from isobrew.plan.kernels import Kernel
from isobrew.plan.program import Program, uses_doubles

from . import branches, tiles
from .device import BoundDispatch, GpuDevice
from .process import claim_driver
from .scans import LateStart
from .staging import LARGE, Staging, Wait

OPTIONS = ["-cl-fp32-correctly-rounded-divide-sqrt", "-w"]  # PoCL prints its warnings on standard error
MAX_QUEUED = 64  # programs started and not known to have finished


def all_devices() -> list[Any]:
    """GPUs first."""
    claim_driver("opencl")
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise DeviceError(f"no OpenCL driver is installed ({error})") from None
    found = []
    for platform in platforms:
        with contextlib.suppress(cl.Error):  # a driver with no hardware
            found += platform.get_devices()
    return sorted(found, key=lambda device: not is_gpu(device))


def is_gpu(device: Any) -> bool:
    return bool(device.type & cl.device_type.GPU)


@functools.cache
def _enqueue_kernel() -> Any:
    """The driver's own function, since pyopencl asks for an event each time, which takes longer than the launch."""
    return ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__).clEnqueueNDRangeKernel


def _size(count: int) -> Any:
    return ctypes.byref(ctypes.c_size_t(count))


def device_count() -> int:
    return len(all_devices())


class OpenClDevice(GpuDevice):
    launch_nanoseconds = 9000  # that NVIDIA's driver takes on the host

    def __init__(self, index: int) -> None:
        super().__init__()
        self._device = device = all_devices()[index]
        self.name, self.description = f"opencl:{index}", f"{device.name.strip()} ({device.platform.name.strip()})"
        self.processors, self._queued = device.max_compute_units, 0
        self.shared_bytes = device.local_mem_size
        if not device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            raise DeviceError(
                f"{self.name}, {self.description}, cannot round division correctly, so its bits would differ"
            )
        with self._driver():
            self._context = cl.Context([device])
            self._queue = cl.CommandQueue(self._context)

    @contextlib.contextmanager
    def _driver(self) -> Iterator[None]:
        claim_driver("opencl")
        try:
            yield
        except cl.MemoryError as error:
            raise DeviceError(f"{self.name} is out of memory: {error}") from None
        except cl.Error as error:
            raise DeviceError(f"{self.name} failed: {error}") from None

    def compile(self, program: Program) -> Executable:
        if not self._device.double_fp_config and uses_doubles(program):
            raise DeviceError(f"{self.name}, {self.description}, has no float64, which the model uses")
        return super().compile(program)

    def choose_tile(self, kernel: Kernel) -> tiles.Choice:
        """A driver for CPUs takes seconds over a large tile, and gains nothing by it."""
        return super().choose_tile(kernel) if is_gpu(self._device) else tiles.Choice(tiles.SMALL, split=False)

    def is_bound_by_arguments(self, kernels: Sequence[Kernel]) -> bool:
        """A GPU runs small kernels sooner than the host starts them, and a third of that time goes to the integers."""
        products = sum(kernel.outputs * kernel.steps for kernel in kernels)
        return is_gpu(self._device) and products < len(kernels) * self.launch_nanoseconds * branches.PRODUCTS

    def allocate(self, nbytes: int) -> Buffer:
        if nbytes > (limit := self._device.max_mem_alloc_size):
            raise DeviceError(f"{self.name} is out of memory: a buffer of {nbytes} bytes is over its limit of {limit}")
        with self._driver():
            return Buffer(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, max(nbytes, 1)), nbytes)

    def write(self, buffer: Buffer, array: Array) -> None:
        flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)

        def send(offset: int, piece: Array) -> Wait:
            sent = cl.enqueue_copy(self._queue, buffer.handle, piece, dst_offset=offset, is_blocking=False)
            self._queue.flush()
            return lambda: sent.wait()

        with self._driver():
            if flat.size >= LARGE and is_gpu(self._device):
                self._staging.upload(flat, send)
            elif flat.size:
                cl.enqueue_copy(self._queue, buffer.handle, flat)

    @cached_property
    def _staging(self) -> Staging:
        def pinned(nbytes: int) -> Array:
            buffer = cl.Buffer(self._context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
            return np.asarray(cl.enqueue_map_buffer(self._queue, buffer, cl.map_flags.WRITE, 0, (nbytes,), np.uint8)[0])

        return Staging(pinned)

    def read_span(self, buffer: Buffer, start: int, out: Array) -> None:
        with self._driver():
            cl.enqueue_copy(self._queue, out, buffer.handle, src_offset=start * out.itemsize)

    def synchronize(self) -> None:
        with self._driver():
            self._queue.finish()
        self._queued = 0

    def build(self, source: str) -> Any:
        with self._driver(), warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Program(self._context, source).build(OPTIONS)

    def launcher(self, dispatches: list[BoundDispatch]) -> Launch:
        return self.late_launcher(dispatches)({}, np.array([dispatch.blocks for dispatch in dispatches]))

    def late_launcher(self, dispatches: list[BoundDispatch]) -> LateStart:
        places: dict[Hashable, list[tuple[Any, int]]] = {}
        with self._driver():
            kernels = [cl.Kernel(dispatch.program, "run") for dispatch in dispatches]
            for kernel, dispatch in zip(kernels, dispatches, strict=True):
                for index, argument in enumerate(dispatch.arguments):
                    if is_late(argument):
                        places.setdefault(argument, []).append((kernel, index))
                    else:
                        kernel.set_arg(index, argument)
        handles = [ctypes.c_void_p(kernel.int_ptr) for kernel in kernels]
        given: WeakValueDictionary[Hashable, Buffer] = WeakValueDictionary()

        def start(buffers: Mapping[Hashable, Buffer], blocks: Array) -> Launch:
            claim_driver("opencl")
            for key, users in places.items():
                if given.get(key) is not buffers[key]:
                    given.pop(key, None)
                    for kernel, index in users:
                        kernel.set_arg(index, buffers[key].handle)
                    given[key] = buffers[key]
            enqueue, queue = _enqueue_kernel(), ctypes.c_void_p(self._queue.int_ptr)
            calls = [
                (enqueue, queue, handle, 1, None, _size(count * each.threads), _size(each.threads), 0, None, None)
                for handle, each, count in zip(handles, dispatches, blocks.tolist(), strict=True)
                if count
            ]
            return functools.partial(self._enqueue, calls, (kernels, dispatches))

        return start

    def _enqueue(self, calls: list[tuple[Any, ...]], in_use: object) -> None:
        """The calls keep no kernel alive, nor does a kernel its arguments."""
        with self._driver():
            if status := next(filter(None, call_all(calls)), 0):
                raise DeviceError(f"{self.name} cannot start a kernel: {cl.status_code.to_string(status, '%d')}")
            self._queue.flush()
        self._queued += 1
        if self._queued > MAX_QUEUED:
            self.synchronize()
