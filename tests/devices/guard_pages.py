"""Memory between two pages that no access may touch."""

import ctypes
import mmap

import numpy as np


def guarded(nbytes, at_end):
    """Bytes of rubbish, which start right after a forbidden page or else end right before one."""
    page = mmap.PAGESIZE
    inside = -(-nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    memory[:] = 0x45
    for guard in memory[:page], memory[-page:]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(page), 0) == 0
    return memory[page + (inside - nbytes) * at_end :]
