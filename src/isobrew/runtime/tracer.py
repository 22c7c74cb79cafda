"""The one tracer: it turns operations on variables into a program over storages."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

from isobrew.devices.base import Device
from isobrew.devices.movable import InputBuffer
from isobrew.errors import Error
from isobrew.ir import primitives
from isobrew.ir.extent import hints, is_symbolic
from isobrew.ir.tensor import SERIAL_NUMBERS, Shape, Tensor, Value
from isobrew.plan.program import Placed

from .dynamic_axes import InputShapes
from .storage import Storage
from .variable import Variable

Held = TypeVar("Held")


class Slot(Generic[Held]):
    """Holds a Python object that one function's tracing makes and another's relies on."""

    def __init__(self) -> None:
        self.held: Held | None = None


class ProgramInput(NamedTuple):
    storage: Storage
    shape: Shape  # as it was asked for
    placed: Placed


class Check(NamedTuple):
    """A condition on data, which fails the call once the program has run."""

    position: Tensor  # of an offending element of `storage`; negative if there is none
    storage: Storage | None  # kept, for `error` to read
    error: Callable[[int], Error]


class Tracer:
    """Every value is written once: writing a storage again only changes which tensor later reads get."""

    def __init__(self, device: Device, shapes: InputShapes, arguments: tuple[Hashable, ...], keeps_all: bool) -> None:
        self.device, self.arguments = device, arguments
        self.keeps_all = keeps_all  # whether everything that is written will be stored
        self.inputs: dict[Value, ProgramInput] = {}
        self.written: dict[Storage, Tensor] = {}  # stored only if the function's results or a later stage need it
        self.outputs: dict[Storage, Tensor] = {}  # stored in the program's own memory
        self.updates: dict[Storage, Tensor] = {}  # stored over an input, where that lies
        self.checks: list[Check] = []
        self.labels: list[tuple[int, str]] = []  # for profiles: from which serial number on the nodes are whose
        # The guards: the program is valid only while these hold.
        self.shapes = shapes
        self.assumed_slots: dict[Slot[Any], Any] = {}
        # What each run leaves behind on the host.
        self.new_shapes: dict[Variable, Shape] = {}
        self.new_slots: dict[Slot[Any], Any] = {}
        self._values: dict[Storage, Value] = {}
        self._saved: dict[Value, Storage] = {}
        self._reshaped: dict[tuple[Tensor, Shape], Tensor] = {}

    def label(self, name: str) -> None:
        self.labels.append((next(SERIAL_NUMBERS), name))

    def read(self, storage: Storage, shape: Shape) -> Tensor:
        """What the storage holds when the program starts."""
        if storage not in self._values:
            placed = self._place(storage, shape)
            self._values[storage] = value = Value(shape if is_symbolic(*shape) else placed.shape, dtype=storage.dtype)
            self.inputs[value] = ProgramInput(storage, shape, placed)
        return primitives.reshape(self._values[storage].whole(), shape)

    def latest(self, storage: Storage, shape: Shape) -> Tensor:
        """What the storage holds at this point of the program."""
        tensor = self.written.get(storage) or self.updates.get(storage) or self.read(storage, shape)
        if tensor.shape != shape and (tensor, shape) not in self._reshaped:
            self._reshaped[tensor, shape] = primitives.reshape(tensor, shape)
        return self._reshaped.get((tensor, shape), tensor)

    def get(self, variable: Variable) -> Tensor:
        shape = self.new_shapes.get(variable)
        if shape is None:
            shape = self.shapes.shape(variable)
        return self.latest(variable.storage, shape)

    def set(self, variable: Variable, tensor: Tensor) -> None:
        self.new_shapes[variable], self.written[variable.storage] = tensor.shape, tensor

    def update(self, storage: Storage, tensor: Tensor) -> None:
        """Overwrites the storage where it lies, so that the next call finds it in the same place."""
        storage.expect_updates()
        self.read(storage, tensor.shape)
        self.updates[storage] = primitives.reshape(tensor, self._values[storage].shape)

    def store(self, storage: Storage) -> None:
        """Makes what was written to the storage outlast the program."""
        tensor, value = self.written[storage], self._values.get(storage)
        placed = self.inputs[value].placed if value and value.size == tensor.size else None
        if placed and storage.owns(placed) and not isinstance(placed.buffer, InputBuffer):  # which may be a caller's
            self.update(storage, primitives.copy(tensor))  # a copy, since the caller may write there
        else:
            self.outputs[storage] = tensor

    def save(self, value: Value) -> Storage:
        """A storage that no variable has, and so nobody can change, for a later program to `bind` the value to."""
        if value not in self._saved:
            self._saved[value] = Storage(self.device.real, dtype=value.dtype)
            self.outputs[self._saved[value]] = value.whole()
        return self._saved[value]

    def bind(self, value: Value, storage: Storage) -> None:
        """Makes a value of an earlier trace an input here, so that nothing behind it is computed again."""
        if value not in self.inputs:
            self.inputs[value] = ProgramInput(storage, value.shape, self._place(storage, value.shape))

    def _place(self, storage: Storage, shape: Shape) -> Placed:
        if not is_symbolic(*shape):
            return storage.place(self.device, shape)
        self.shapes.sizes.track(shape)  # so that even a program which only passes it on counts as symbolic
        return storage.place_as(self.device, hints(shape))

    def assume(self, slot: Slot[Held]) -> Held | None:
        self.assumed_slots[slot] = slot.held
        return slot.held

    def input_of(self, storage: Storage) -> Value | None:
        return self._values.get(storage)
