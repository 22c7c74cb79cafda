"""How a call's arrays reach the CPU's kernels and come back. Large ones are read and written where they lie."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping

from isobrew.devices.base import Device, HostDevice, KernelDevice
from isobrew.devices.movable import LARGE, InputBuffer, OutputBuffer
from isobrew.ir.tensor import Shape, row_major_strides
from isobrew.ir.types import Array
from isobrew.plan.program import Placed, same_strides

from .storage import Storage
from .variable import Variable, require_possible

Variables = Mapping[str, Variable]


@functools.lru_cache(maxsize=16)  # a decoder's many keys and values have one shape, which changes with every call
def _checked_strides(shape: Shape) -> Shape:
    require_possible(shape)
    return row_major_strides(shape)


@functools.lru_cache(maxsize=16)
def _is_row_major(shape: Shape, strides: Shape) -> bool:
    return same_strides(shape, strides, row_major_strides(shape))


class InputPort:
    """A step that works in place on the variable leaves its result elsewhere."""

    def __init__(self, variable: Variable, device: HostDevice) -> None:
        self._variable, self._device, self.buffer = variable, device, InputBuffer()
        self.placed = self.buffer.row_major((0,), variable.storage.held)
        self._view: tuple[Placed, Array] | None = None  # of the buffer at home

    def give(self, array: Array) -> None:
        """The array must have the variable's type."""
        shape, placed, buffer = array.shape, self.placed, self.buffer
        if shape != placed.shape:
            self.placed = placed = Placed(buffer, 0, shape, _checked_strides(shape), placed.dtype)
        self._variable.shape = shape
        buffer.reserve(array.nbytes)
        if array.nbytes < LARGE or not buffer.borrow(array):
            if self._view is None or self._view[0] is not placed:
                self._view = placed, self._device.array(placed)
            self._view[1][...] = array
        self._variable.storage.adopt(self._device, placed)


class OutputPort:
    def __init__(self, variable: Variable, device: HostDevice, is_written_once: bool) -> None:
        """Of a variable that is written again, a later program may still need what an earlier one wrote."""
        self._variable, self._device, self.buffer = variable, device, variable.storage.destination or OutputBuffer()
        if is_written_once:
            variable.storage.destination = self.buffer
        self._view: tuple[Placed, Array, Array] | None = None  # and the memory that it is of

    def take(self) -> Array:
        """An array that later calls leave alone."""
        shape, storage, buffer = self._variable.shape, self._variable.storage, self.buffer
        placed = storage.placed
        if placed is None or placed.buffer is not buffer or placed.shape != shape:
            return storage.copy(shape)
        if buffer.is_at_home:
            if self._view is None or self._view[0] is not placed or self._view[2] is not buffer.handle:
                self._view = placed, self._device.array(placed), buffer.handle
            return self._view[1].copy()
        taken = buffer.hand_over(shape, placed.dtype) if _is_row_major(shape, placed.strides) else None
        return storage.copy(shape) if taken is None else taken


class Ports:
    def __init__(self, device: HostDevice, inputs: Variables, outputs: Variables, writers: Counter[Storage]) -> None:
        self._inputs = {name: InputPort(variable, device) for name, variable in inputs.items()}
        self._outputs = {name: OutputPort(y, device, writers[y.storage] == 1) for name, y in outputs.items()}
        self._buffers = [port.buffer for ports in (self._inputs, self._outputs) for port in ports.values()]

    @classmethod
    def on(cls, device: Device, inputs: Variables, outputs: Variables, writers: Counter[Storage]) -> "Ports | None":
        """None unless the device's kernels work in the host's memory."""
        if not (isinstance(device, HostDevice) and isinstance(device, KernelDevice)):
            return None
        return cls(device, inputs, outputs, writers)

    def input_places(self) -> list[Placed]:
        """As the last call gave them."""
        return [port.placed for port in self._inputs.values()]

    def call(self, forward: Callable[[Mapping[str, Array]], None], arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Afterwards nothing refers to the inputs, and nothing writes to the outputs."""
        try:
            for name, array in arrays.items():
                self._inputs[name].give(array)
            forward(arrays)
            return {name: port.take() for name, port in self._outputs.items()}
        finally:
            for buffer in self._buffers:
                buffer.go_home()
