"""Host memory that may be elsewhere in each run: a caller's own array, or one that the caller is to keep."""

import ctypes
import math
import weakref

import numpy as np

from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array, DType

from .memory import SLACK, Buffer, address_of_array, host_zeros

LARGE = 2**15  # bytes from which a copy costs more than moving the buffer
PAGE = 4096  # the smallest that any system has


class MovableBuffer(Buffer):
    """Kernels look its address up at each launch. Between calls it is at home, in memory of its own."""

    def __init__(self) -> None:
        super().__init__(home := host_zeros(0), 0)
        self._home = home, self.address

    def reserve(self, nbytes: int) -> None:
        """Goes home, to at least so much room. Pages that nothing writes take no memory."""
        if nbytes > self.nbytes:
            home = host_zeros(max(nbytes, self.nbytes + self.nbytes // 4))
            self._home, self.nbytes = (home, address_of_array(home)), home.nbytes
        self.handle, self.address = self._home

    def go_home(self) -> None:
        self.handle, self.address = self._home

    @property
    def is_at_home(self) -> bool:
        return self.handle is self._home[0]


class InputBuffer(MovableBuffer):
    def borrow(self, array: Array) -> bool:
        """Moves to the array, if kernels can read it as it is. Slack must be in its last page, or be our own."""
        flags = array.flags
        if not (flags.c_contiguous and flags.aligned):
            return False
        address = (
            ctypes.addressof(ctypes.c_char.from_buffer(array.data)) if flags.writeable else address_of_array(array)
        )
        if -(address + array.nbytes) % PAGE < SLACK and not _is_output(array):
            return False
        self.handle, self.address = array, address
        return True


class _OutputMemory(np.ndarray):
    pass


def _is_output(array: Array) -> bool:
    exported = getattr(array.base, "base", None)
    return isinstance(getattr(exported, "obj", None), _OutputMemory)


class _Block:
    def __init__(self, nbytes: int) -> None:
        self.memory = host_zeros(nbytes, zeroed=False).view(_OutputMemory)
        self.address, self.nbytes, self.exported = address_of_array(self.memory), nbytes, self.memory.data
        self.lease: weakref.ref[Array] | None = None

    @property
    def is_leased(self) -> bool:
        return self.lease is not None and self.lease() is not None


class OutputBuffer(MovableBuffer):
    """It reuses the memory of outputs that the caller has dropped, since new pages take longer than a copy."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[_Block] = []  # the latest, and the one before it, which in a decoder holds the past
        self._needed = 0

    def renew(self, nbytes: int) -> None:
        """Before each run that writes so many bytes."""
        self.reserve(nbytes)
        if nbytes < LARGE:
            return
        for block in self._blocks:
            if nbytes <= block.nbytes <= 2 * nbytes and not block.is_leased:
                break
        else:
            block = _Block(nbytes + nbytes // 8 if 0 < self._needed < nbytes else nbytes)
        if not self._blocks or block is not self._blocks[0]:
            self._blocks = [block, *self._blocks[:1]]
        self.handle, self.address, self._needed = block.memory, block.address, nbytes

    def hand_over(self, shape: Shape, dtype: DType) -> Array | None:
        """The row-major contents without a copy, or None if they have been handed over already. Not for use at home."""
        block = self._blocks[0]
        if block.is_leased:
            return None
        # NumPy keeps this array alive exactly as long as any view of it, since it does not own its memory.
        lease = np.frombuffer(block.exported, dtype, math.prod(shape))
        block.lease = weakref.ref(lease)
        return lease.reshape(shape)
