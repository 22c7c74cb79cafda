"""A device's buffers, and the host's memory as kernels need it."""

from typing import Any

import numpy as np

from isobrew.errors import explaining_memory
from isobrew.ir.tensor import Shape, row_major_strides
from isobrew.ir.types import FLOAT32, Array, DType
from isobrew.limits import require_memory
from isobrew.locks import cached_property
from isobrew.plan.program import Placed

SLACK = 256  # bytes after every buffer's end, which a vector load may touch but never uses
BYTE = np.dtype(np.uint8)


def address_of_array(array: Array) -> int:
    return int(array.ctypes.data)


def host_zeros(size: int, dtype: DType = BYTE, zeroed: bool = True) -> Array:
    """Host memory that the CPU's kernels can work in: aligned, and followed by slack."""
    require_memory(size * dtype.itemsize)
    with explaining_memory():
        room = (np.zeros if zeroed else np.empty)(size + 2 * SLACK // dtype.itemsize, dtype)
    start = -address_of_array(room) % 128 // room.itemsize
    return room[start : start + size]


def suits_kernels(array: Array) -> bool:
    """Whether it is memory like that of `host_zeros`."""
    room, flags = array.base, array.flags
    if not (isinstance(room, np.ndarray) and room.flags.owndata and flags.c_contiguous and flags.writeable):
        return False
    start = address_of_array(array)
    return start % 128 == 0 and start + array.nbytes + SLACK <= address_of_array(room) + room.nbytes


def strided(memory: Array, placed: Placed) -> Array:
    _, offset, shape, strides, dtype = placed
    start = 0 if 0 in shape else offset * dtype.itemsize
    return np.ndarray(shape, dtype, memory, start, [stride * dtype.itemsize for stride in strides])


class Buffer:
    """A device's memory. It compares by identity, whatever its handle does."""

    def __init__(self, handle: Any, nbytes: int) -> None:
        self.handle, self.nbytes = handle, nbytes

    @cached_property
    def address(self) -> int:
        """Of host memory. NumPy takes microseconds to tell it."""
        return address_of_array(self.handle)

    def row_major(self, shape: Shape, dtype: DType = FLOAT32) -> Placed:
        return Placed(self, 0, shape, row_major_strides(shape), dtype)
