"""The threads that work beside the callers'. They never take the GIL, and they sleep when there is nothing to do."""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable

from isobrew.devices.host import core_count

from . import teams
from .isa import InstructionSet
from .jit import address_of
from .waiting import SPACING, function_address, yield_address

_WORD = ctypes.c_int64
_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("PyMem_RawCalloc", ctypes.pythonapi))
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))


@functools.cache
def _serve(isa: InstructionSet) -> Callable[[int, int], None]:
    return ctypes.CFUNCTYPE(None, _WORD, _WORD)(address_of(teams.helper_source(isa), isa))


class ThreadPool:
    def __init__(self, cores: int) -> None:
        # Never freed, since helpers outlive even the interpreter. Pages that nothing writes take no memory.
        if not (memory := _allocate(teams.POOL_WORDS + SPACING, 8)):
            raise MemoryError
        self.address: int = memory + -memory % (8 * SPACING)
        self._words = words = (_WORD * teams.TEAMS).from_address(self.address)
        words[teams.CORES], words[teams.YIELD] = min(cores, teams.MAX_THREADS), yield_address()
        words[teams.ACQUIRE] = function_address(_acquire)
        words[teams.RELEASE] = function_address(ctypes.pythonapi.PyThread_release_lock)
        self._threads: list[threading.Thread] = []
        self._lock = threading.RLock()
        self._prepared_for: tuple[int, int, int] | None = None
        self._placement: tuple[int | None, int] | None = None
        self._current_core = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else int

    def prepare(self, isa: InstructionSet, threads: int) -> None:
        """Before a run on so many threads."""
        situation = self._words[teams.PRESENT], self._current_core(), threads
        if situation != self._prepared_for:
            with self._lock:
                callers = max(situation[0].bit_count(), 1)
                count = min(callers * (threads - 1), max(self._words[teams.CORES], threads) - 1)
                while len(self._threads) < count:
                    self._start(isa, len(self._threads))
                if self._words[teams.HELPERS] != len(self._threads):  # every helper spins on that line
                    self._words[teams.HELPERS] = len(self._threads)
                if sys.platform == "linux":
                    self._keep_off(situation[1] if callers == 1 else None, count)
                self._prepared_for = situation

    def _start(self, isa: InstructionSet, number: int) -> None:
        if not self._words[teams.LOCKS + number]:
            if not (lock := _new_lock()):
                raise MemoryError
            _acquire(lock, 1)
            self._words[teams.LOCKS + number] = lock
        thread = threading.Thread(target=_serve(isa), args=(self.address, number), name="isobrew", daemon=True)
        thread.start()  # first, so that Ctrl-C leaves no number without a thread. Two threads may share one.
        self._threads.append(thread)

    def _keep_off(self, core: int | None, count: int) -> None:
        """Linux often wakes a thread on its waker's core, above all in a virtual machine, and is slow to move it."""
        if self._placement != (core, count):
            self._placement, allowed = (core, count), os.sched_getaffinity(0)
            with contextlib.suppress(OSError):  # a sandbox may forbid it
                for thread in self._threads[:count]:
                    os.sched_setaffinity(thread.native_id or 0, allowed - {core} if count < len(allowed) else allowed)


@functools.cache
def helpers(process: int) -> ThreadPool:
    """By process, since a forked child has none of its parent's threads."""
    return ThreadPool(core_count())
