"""Keeps the host's arithmetic as IEEE 754 has it, whatever another library has set on this thread."""

import contextlib
import ctypes
import struct
import sys
from collections.abc import Iterator

from isobrew.errors import DeviceError

# The least subnormal, from its bits, since a parser that flushes would read 5e-324 as 0.
_LEAST: float = struct.unpack("d", struct.pack("Q", 1))[0]
_NUDGE = 2.0**-60


def _is_default() -> bool:
    return _LEAST + _LEAST > 0 and 1 + _NUDGE == 1 - _NUDGE


def _set_default(libc: ctypes.CDLL) -> None:
    """C's `fesetenv(FE_DFL_ENV)`. That is a macro, which each system defines in its own way."""
    if sys.platform == "win32":
        libc._fpreset()
    elif sys.platform == "darwin":
        libc.fesetenv(ctypes.byref(ctypes.c_char.in_dll(libc, "_FE_DFL_ENV")))
    elif sys.platform == "linux":  # in glibc and in musl
        libc.fesetenv(ctypes.c_void_p(-1))


@contextlib.contextmanager
def default_float_mode() -> Iterator[None]:
    """Subnormals are kept and rounding is to nearest. Compiled kernels see to this themselves."""
    if _is_default():
        yield
        return
    libc, saved = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None), ctypes.create_string_buffer(128)
    libc.fegetenv(saved)
    try:
        _set_default(libc)
        if not _is_default():
            raise DeviceError(
                "another library has made this thread flush subnormals or round another way, and isobrew cannot undo"
                " that on this system, so its bits would differ"
            )
        yield
    finally:
        libc.fesetenv(saved)
