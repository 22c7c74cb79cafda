"""The threads that work beside the caller's. They sleep between programs, so an idle model uses no CPU."""

import contextlib
import ctypes
import functools
import itertools
import os
import queue
import sys
import threading
from collections.abc import Callable

Job = Callable[[int], None]  # takes the thread's number


class ThreadPool:
    def __init__(self) -> None:
        self.latest_run, self.run_ids = ctypes.c_int64(), itertools.count(1)
        self._inboxes: list[queue.SimpleQueue[Job]] = []
        self._threads: list[threading.Thread] = []
        self._lock = threading.RLock()
        self._placement: tuple[int, int] | None = None
        self._current_core = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else None

    def inboxes(self, count: int) -> list[queue.SimpleQueue[Job]]:
        """Those of so many threads."""
        if not count:
            return []
        with self._lock:
            while len(self._inboxes) < count:
                inbox: queue.SimpleQueue[Job] = queue.SimpleQueue()
                given = inbox, len(self._inboxes) + 1
                thread = threading.Thread(target=_serve, args=given, name="isobrew", daemon=True)
                thread.start()  # first, so that Ctrl-C leaves no inbox that nobody reads
                self._threads.append(thread)
                self._inboxes.append(inbox)
            if self._current_core:
                self._keep_off(self._current_core(), count)
        return self._inboxes[:count]

    def _keep_off(self, core: int, count: int) -> None:
        """Linux often wakes a thread on its waker's core, above all in a virtual machine, and is slow to move it."""
        if self._placement != (core, count):
            self._placement, allowed = (core, count), os.sched_getaffinity(0)
            with contextlib.suppress(OSError):  # a sandbox may forbid it
                for thread in self._threads[:count]:
                    os.sched_setaffinity(thread.native_id or 0, allowed - {core} if count < len(allowed) else allowed)


def _serve(inbox: queue.SimpleQueue[Job], number: int) -> None:
    while True:
        inbox.get()(number)


@functools.cache
def helpers(process: int) -> ThreadPool:
    """By process, since a forked child has none of its parent's threads."""
    return ThreadPool()
