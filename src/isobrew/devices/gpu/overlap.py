"""CUDA's programmatic dependent launch, which CuPy lacks: a kernel starts while the one before it is ending.

Its blocks fetch their code and sizes, and then wait at AWAIT in `dialect.h` until that kernel's results are there.
No kernel lets the next start any sooner, since its blocks would then crowd on whichever multiprocessors were free.
"""

import ctypes
import functools
import sys
from typing import Any

import numpy as np

from isobrew.errors import DeviceError

from .device import BoundDispatch

FIRST_CAPABILITY, FIRST_DRIVER = 9, 12030  # that can do so in a graph
PROGRAMMATIC_STREAM_SERIALIZATION = 6


class _Attribute(ctypes.Structure):
    """CUlaunchAttribute"""

    _fields_ = (("id", ctypes.c_int), ("padding", ctypes.c_int), ("value", ctypes.c_int * 16))


class _Configuration(ctypes.Structure):
    """CUlaunchConfig"""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("attribute_count", ctypes.c_uint),
    )


def _word(argument: Any) -> int:
    return int(argument) if isinstance(argument, np.integer) else int(argument.data.ptr)


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def start_overlapping(dispatch: BoundDispatch, stream: int) -> None:
    words = np.array(list(map(_word, dispatch.arguments)), np.int64)  # an int32 is the first half of its word
    addresses = words.ctypes.data + words.itemsize * np.arange(len(words), dtype=np.int64)
    attribute = ctypes.pointer(_Attribute(PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1,)))
    grid, block = (dispatch.blocks, 1, 1), (dispatch.threads, 1, 1)
    configuration = _Configuration(grid, block, dispatch.shared_bytes, stream, attribute, 1)
    function, arguments = ctypes.c_void_p(dispatch.program.ptr), ctypes.c_void_p(addresses.ctypes.data)
    if status := driver().cuLaunchKernelEx(ctypes.byref(configuration), function, arguments, None):
        raise DeviceError(f"CUDA cannot start a kernel: error {status}")
