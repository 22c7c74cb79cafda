"""Loads batches ahead of their use. Timing decides where a batch is loaded, never what it holds."""

import os
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from isobrew.devices.host import core_count
from isobrew.errors import Error
from isobrew.frontends.caffe.worker import WORKER

from .source import Batch, Source

WORTH_A_THREAD = 0.002  # seconds; a quicker batch loses more in passing the GIL to and fro than it gains
MOST_THREADS = 8
MOST_BATCHES = 256
MOST_IN_A_TEAM = 32  # more would only wait for the GIL
Result = TypeVar("Result")


def _timed(source: Source, index: int) -> tuple[Batch, float]:
    start = time.perf_counter()
    return source.batch(index), time.perf_counter() - start


class _Stride:
    """Guesses which batches come next. One of several workers takes a run of them, then skips the others' runs."""

    def __init__(self) -> None:
        self._index, self._run = -1, 0
        self._last_run = self._jump = 0

    def after(self, index: int, count: int) -> list[int]:
        step, self._index = index - self._index, index
        if step != 1:
            self._last_run, self._jump, self._run = self._run, max(step, 1), 0
        self._run = run = self._run + 1
        guesses = []
        for _ in range(count):
            index, run = (index + self._jump, 1) if run == self._last_run else (index + 1, run + 1)
            guesses.append(index)
        return guesses


class Prefetcher:
    """Holds up to `depth` batches. Its threads have no reference to it, so they end when it is collected."""

    def __init__(self, source: Source, depth: int) -> None:
        self._source, self._depth = source, min(depth, MOST_BATCHES)
        self._ahead: dict[int, Future[tuple[Batch, float]]] = {}
        self._unfinished: list[Future[tuple[Batch, float]]] = []  # including those that a jump left behind
        self._pool: ThreadPoolExecutor | None = None
        self._stride = _Stride()
        _PREFETCHERS.add(self)

    def take(self, index: int) -> Batch:
        """The batch of that index, or the error that loading it raised."""
        expected = self._stride.after(index, self._depth)
        for unwanted in self._ahead.keys() - {index, *expected}:
            self._ahead.pop(unwanted).cancel()
        batch, seconds = self._ahead.pop(index).result() if index in self._ahead else _timed(self._source, index)
        if seconds >= WORTH_A_THREAD and expected:
            self._load(expected)
        return batch

    def _load(self, indices: list[int]) -> None:
        if self._pool is None:
            self._pool = ThreadPoolExecutor(min(self._depth, os.cpu_count() or 1, MOST_THREADS), "isobrew-data")
            weakref.finalize(self, _stop, self._pool, os.getpid())
        self._unfinished = [future for future in self._unfinished if not future.done()]
        for later in indices:
            if later not in self._ahead:
                self._ahead[later] = self._pool.submit(_timed, self._source, later)
                self._unfinished.append(self._ahead[later])


class Team:
    """Threads that share out the records of the batches in flight. By default, this worker's share of the cores."""

    def __init__(self, threads: int = 0) -> None:
        self._threads = min(threads or max(core_count() // WORKER.count, 1), MOST_IN_A_TEAM)
        self._start()
        _TEAMS.add(self)

    def _start(self) -> None:
        self._pool = ThreadPoolExecutor(self._threads, "isobrew-data")  # whose threads start on first use
        weakref.finalize(self, _stop, self._pool, os.getpid())

    def map(
        self, function: Callable[[int], Result], count: int, describe: Callable[[int], str], is_slow: bool
    ) -> list[Result]:
        """The result for each row, or the error of the first that has one. Quick work stays on the calling thread."""

        def run(rows: range) -> list[Result]:
            results = []
            for row in rows:
                try:
                    results.append(function(row))
                except Error as error:
                    error.args = (f"{describe(row)}: {error}",)
                    raise
            return results

        if not is_slow:
            return run(range(count))
        step = -(-count // self._threads)
        parts = [self._pool.submit(run, range(count)[first : first + step]) for first in range(0, count, step)]
        wait(parts)  # so that a batch that has ended, even in an error, has no thread at work
        return [result for part in parts for result in part.result()]


def _stop(pool: ThreadPoolExecutor, owner: int) -> None:
    if owner == os.getpid():
        pool.shutdown(wait=False, cancel_futures=True)


def _finish_loading() -> None:
    """A thread caught by a fork in the middle of a batch would leave its locks held in the child for ever."""
    wait([future for prefetcher in _PREFETCHERS for future in prefetcher._unfinished])


def _forget_threads() -> None:
    for prefetcher in _PREFETCHERS:
        prefetcher._pool, prefetcher._ahead, prefetcher._unfinished = None, {}, []
    for team in _TEAMS:
        team._start()


_PREFETCHERS: weakref.WeakSet[Prefetcher] = weakref.WeakSet()
_TEAMS: weakref.WeakSet[Team] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_loading, after_in_child=_forget_threads)
