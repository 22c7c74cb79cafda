"""Storage that outlives a program, and moves between the host and a device only when it has to."""

import math
import weakref
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from isobrew.devices.base import Device
from isobrew.devices.memory import Buffer, host_zeros, suits_kernels
from isobrew.devices.movable import InputBuffer, OutputBuffer
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.tensor import Shape, row_major_strides
from isobrew.ir.types import FLOAT32, Array, DType, Real, held_as
from isobrew.plan.program import Placed


class ChangeCount:
    """Shared by a model's parameters. While the total stands still, none of them needs looking at."""

    total = 0


class Producer(Protocol):
    def deliver(self, index: int, storage: "Storage") -> None: ...


class Watcher(Protocol):
    def will_change(self, storage: "Storage") -> None: ...


def _grown(old: int, needed: int) -> int:
    """With room to spare, so that slowly rising sizes seldom move the contents."""
    return max(needed, old + old // 4) if old < needed else needed


class Storage:
    """A run of numbers, zero at first. It has no shape of its own, so variables of different shapes can share it.

    A view from `view` may be written to at any later time. So while one exists the host's copy is the true one:
    it is refreshed after each write on a device, and checked for changes before each read there.
    """

    def __init__(self, real: Real = np.float32, changes: ChangeCount | None = None, dtype: DType = FLOAT32) -> None:
        """With `changes` it holds a parameter."""
        self.real, self.changes, self.dtype, self.held = real, changes, dtype, held_as(dtype, real)
        self.version = 0
        self.reads = 0  # how often the contents were asked for
        self.is_updated = False  # whether some program writes over it where it lies
        self.destination: OutputBuffer | None = None  # where programs are to write it, if they can
        self._pending: tuple[Producer, int] | None = None  # has the contents, for when they are first needed
        self._host: Array = np.zeros(0, self.held)
        self._host_is_current = True
        self._device: Device | None = None
        self._placed: Placed | None = None  # the device's copy, while it is current
        self._own: tuple[Device, Buffer] | None = None
        self._lease: weakref.ref[Array] | None = None  # the base of all views, from when one is handed out
        self._seen: bytearray | None = None  # a leased parameter's contents at its last upload
        self._watchers: set[weakref.ref[Watcher]] = set()

    def view(self, shape: Shape) -> Array:
        """The contents as a live, writable array."""
        self._fetch(math.prod(shape))
        self._tell_watchers()
        base = self._lease() if self._lease else None
        if base is None:
            # NumPy keeps this array alive exactly as long as any view of it, since it does not own its memory.
            base = np.frombuffer(self._host.data, self.held)
            self._lease = weakref.ref(base)
        self.count_change()
        return base[: math.prod(shape)].reshape(shape)

    def peek(self, shape: Shape) -> Array:
        """The contents, to read at once and not to change."""
        self._fetch(math.prod(shape))
        return self._host[: math.prod(shape)].reshape(shape)

    def copy(self, shape: Shape) -> Array:
        self._settle()
        if not self._host_is_current and self._device and self._placed and self._holds(shape):
            return self._device.download(self._placed).reshape(shape)
        return self.peek(shape).copy()

    def write(self, array: ArrayLike) -> None:
        array = np.asarray(array)
        self._tell_watchers()
        self._reserve(array.size)
        with default_float_mode():
            self._host[: array.size].reshape(array.shape)[...] = array
        self._pending, self._host_is_current, self._placed = None, True, None
        self._changed()

    def take_over(self, array: Array) -> None:
        """Like `write`, for a new storage and an array that nobody will change. It may keep that very memory."""
        if array.dtype == self.held and suits_kernels(array):
            self._host = array.reshape(-1)
        self.write(array)  # NumPy does nothing if they are the same memory

    def lie_in(self, memory: Array) -> None:
        """Makes flat memory that suits kernels the host's copy, and what it now holds the contents. It writes none."""
        self._tell_watchers()
        self._host, self._pending, self._host_is_current, self._placed = memory, None, True, None
        if self._own and self._own[1].handle is not memory:
            self._own = None
        self._changed()

    def send(self, device: Device, array: Any) -> None:
        """Like `write`, but straight to a device, which may have borrowed the array."""
        self._tell_watchers()
        buffer = self._buffer(device, array.size)
        if isinstance(array, np.ndarray):
            device.write(buffer, array.reshape(-1))
        else:
            device.write_borrowed(buffer, array)
        self.adopt(device, buffer.row_major(array.shape, held_as(self.dtype, device.real)))

    def make_room(self, device: Device, shape: Shape) -> None:
        """For a program that will write over all of it, so that the old contents are not moved there."""
        if not (self._placed and self._placed.shape == shape and self._device is device):
            buffer = self._buffer(device, math.prod(shape))
            self.adopt(device, buffer.row_major(shape, held_as(self.dtype, device.real)))

    def place(self, device: Device, shape: Shape) -> Placed:
        """The contents on a device: as the program that made them left them, or else row-major in that shape."""
        placed = self._placed
        # Kernels evict the interpreter from the CPU's cache, so each call saved is microseconds.
        if placed and placed.shape == shape and self._device is device and not (self._pending or self._lease):
            self.reads += 1
            return placed
        self._settle()
        if self._lease is not None:
            self._take_back()
        if self._placed is None or self._device is not device or not self._holds(shape):
            self._fetch(math.prod(shape))
            buffer = self._buffer(device, math.prod(shape))
            held = held_as(self.dtype, device.real)
            if buffer.handle is not self._host:
                device.write(buffer, self._host[: math.prod(shape)].astype(held, copy=False))
            self._device, self._placed = device, buffer.row_major(shape, held)
            self._changed()
            if self.changes and self.is_leased:
                self._seen = bytearray(self._host.data)
        elif self._placed.shape != shape and self._own and self._placed.buffer is self._own[1]:
            self._placed = self._own[1].row_major(shape, self._placed.dtype)
        return self._placed

    def place_as(self, device: Device, shape: Shape) -> Placed:
        """Like `place`, but in that very shape."""
        placed = self.place(device, shape)
        if placed.shape == shape:
            return placed
        if placed.is_row_major:
            return placed._replace(shape=shape, strides=row_major_strides(shape))
        self.move_to_host()
        return self.place(device, shape)

    def move_to_host(self) -> None:
        """Lets go of the program's memory that the contents lay in."""
        self._fetch(0)
        self._placed = None

    def adopt(self, device: Device, placed: Placed) -> None:
        """A program has written the contents there."""
        self._pending, self._device, self._placed, self._host_is_current = None, device, placed, False
        self.version, self._seen = self.version + 1, None
        if self.changes:
            self.changes.total += 1
        if self._lease is not None:
            if self.is_leased:
                self._fetch(0)
            else:
                self._lease = self._seen = None

    def alias(self, other: "Storage") -> None:
        """Stands for the memory that the other was last placed in, without looking for changes through a view."""
        assert other._device and other._placed
        self.adopt(other._device, other._placed)

    def owns(self, placed: Placed) -> bool:
        """Whether that is this storage's own buffer, rather than a place in a program's memory."""
        return type(placed.buffer) is InputBuffer or (self._own is not None and placed.buffer is self._own[1])

    @property
    def placed(self) -> Placed | None:
        """Where a program left the contents, unless they have changed since or may have."""
        return None if self._pending or self._lease else self._placed

    def defer(self, producer: Producer, index: int) -> None:
        """The contents are out of date, and that result will replace them if anyone asks."""
        self._pending, self._placed = (producer, index), None
        if self._lease is not None:
            if self.is_leased:
                self._settle()
            else:
                self._lease = None

    @property
    def is_leased(self) -> bool:
        return self._lease is not None and self._lease() is not None

    @property
    def capacity(self) -> int:
        return self._host.size

    @property
    def may_change_unseen(self) -> bool:
        return self.is_updated or self.is_leased

    def watch(self, watcher: Watcher) -> None:
        """Tells the watcher, once, before the contents next change or may. That can be at once."""
        self._watchers.add(weakref.ref(watcher, self._watchers.discard))
        if self.may_change_unseen:
            self._tell_watchers()

    def expect_updates(self) -> None:
        """From now on, programs may write over the contents where they lie."""
        self._tell_watchers()
        self.is_updated = True

    def clone(self) -> "Storage":
        self._fetch(0)
        clone = Storage(self.real, self.changes and ChangeCount(), self.dtype)
        clone.write(self._host)
        return clone

    def _tell_watchers(self) -> None:
        for reference in tuple(self._watchers):
            if watcher := reference():
                watcher.will_change(self)
            self._watchers.discard(reference)

    def _holds(self, shape: Shape) -> bool:
        return self._placed is not None and math.prod(self._placed.shape) == math.prod(shape)

    def count_change(self) -> None:
        if self.changes:
            self.changes.total += 1

    def _changed(self) -> None:
        self.version += 1
        self._seen = None
        self.count_change()

    def _settle(self) -> None:
        self.reads += 1
        if self._pending:
            self._pending[0].deliver(self._pending[1], self)

    def _take_back(self) -> None:
        """Treats the host's copy as changed, unless it is a parameter that is known not to be."""
        if self._seen is None or self._seen != self._host.data:  # a bytearray compares by memcmp
            self._placed = None
        if not self.is_leased:
            self._lease = self._seen = None
        self.count_change()

    def _reserve(self, size: int) -> None:
        if size > self._host.size:
            old, self._host = self._host, host_zeros(_grown(self._host.size, size), self.held)
            self._host[: old.size] = old
            if self._lease is not None and self._host_is_current:
                self._placed = None
            self._lease = self._seen = None
            if self._own and self._own[1].handle is old:
                self._own = None

    def _fetch(self, size: int) -> None:
        self._settle()
        if not self._host_is_current:
            device, placed = self._device, self._placed
            assert device and placed
            count = math.prod(placed.shape)
            self._reserve(count)
            device.read(placed, self._host[:count].reshape(placed.shape))
            self._host_is_current = True
        self._reserve(size)

    def _buffer(self, device: Device, size: int) -> Buffer:
        nbytes = size * held_as(self.dtype, device.real).itemsize
        if self._own is None or self._own[0] is not device or self._own[1].nbytes < nbytes:
            if device.shares_host_memory and held_as(self.dtype, device.real) == self.held:
                self._reserve(size)
                self._own = device, Buffer(self._host, self._host.nbytes)
            else:
                self._own = device, device.allocate(_grown(self._own[1].nbytes if self._own else 0, nbytes))
        return self._own[1]
