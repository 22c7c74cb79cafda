"""Large copies to a GPU, through pinned memory that several threads fill while the GPU reads it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from isobrew.devices import core_count
from isobrew.ir.types import Array

PIECE = 2**21  # bytes that one thread copies at a time
LARGE = 4 * PIECE  # a copy that is worth the threads
SLOT = 2**26  # bytes; with two slots the host prepares a batch while the GPU works on the one before
THREADS = 6  # more only wait for the GIL
Wait = Callable[[], object]


class Staging:
    def __init__(self, pinned: Callable[[int], Array]) -> None:
        """`pinned` allocates so many bytes."""
        self._slots = [(pinned(SLOT), list[Wait]()) for _ in range(2)]
        self._pool, self._lock = ThreadPoolExecutor(min(THREADS, core_count()), "isobrew"), threading.RLock()
        self._filling: list[Future[Array]] = []

    def upload(self, flat: Array, send: Callable[[int, Array], Wait]) -> None:
        """`send` queues the copy of pinned bytes to an offset in the target. `flat` is free again on return."""
        with self._lock:
            for start in range(0, flat.size, SLOT):
                self._slots.reverse()
                self._through_slot(flat[start : start + SLOT], start, send)

    def _through_slot(self, flat: Array, offset: int, send: Callable[[int, Array], Wait]) -> None:
        pinned, sent = self._slots[0]
        for until_read in sent[-1:]:
            until_read()
        sent.clear()
        wait(self._filling)  # an interrupted upload's threads may still be writing
        self._filling = []

        def fill(start: int) -> Array:
            piece: Array = pinned[: flat.size][start : start + PIECE]
            piece[...] = flat[start : start + PIECE]
            return piece

        starts = range(0, flat.size, PIECE)
        for start in starts:
            self._filling.append(self._pool.submit(fill, start))
        for start, filled in zip(starts, self._filling, strict=True):
            sent.append(send(offset + start, filled.result()))
