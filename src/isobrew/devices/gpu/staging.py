"""Large copies to a CUDA device, through pinned memory that several threads fill while the GPU reads it."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import cupy
import cupyx
import numpy as np

from isobrew.ir.types import Array

PIECE = 2**21  # bytes that one thread copies at a time
SLOT = 2**26  # bytes; with two slots the host prepares a batch while the GPU works on the one before
THREADS = 6


class Staging:
    def __init__(self) -> None:
        self._slots = [(cupyx.empty_pinned(SLOT, np.uint8), cupy.cuda.Event(disable_timing=True)) for _ in range(2)]
        self._pool, self._lock = ThreadPoolExecutor(THREADS, "isobrew"), threading.RLock()
        self._filling: list[Future[Array]] = []

    def upload(self, target: Any, flat: Array) -> None:
        """Queues the copy of bytes to a memory pointer on the current stream. `flat` is free again on return."""
        with self._lock:
            for start in range(0, flat.size, SLOT):
                self._slots.reverse()
                self._through_slot(target + start, flat[start : start + SLOT])

    def _through_slot(self, target: Any, flat: Array) -> None:
        pinned, was_read = self._slots[0]
        was_read.synchronize()
        wait(self._filling)  # an interrupted upload's threads may still be writing
        self._filling = []

        def fill(start: int) -> Array:
            piece = pinned[: flat.size][start : start + PIECE]
            piece[...] = flat[start : start + PIECE]
            return np.asarray(piece)

        starts = range(0, flat.size, PIECE)
        try:
            for start in starts:
                self._filling.append(self._pool.submit(fill, start))
            for start, filled in zip(starts, self._filling, strict=True):
                piece = filled.result()
                (target + start).copy_from_host_async(piece.ctypes.data, piece.nbytes)
        finally:
            was_read.record()
