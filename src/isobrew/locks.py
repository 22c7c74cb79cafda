"""Locks that a forked child never finds held by a thread which it does not have."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class ProcessLock:
    """Use as `with lock.own():`. What it guards must be sound wherever its holder stops, since a fork does not wait."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def own(self) -> "threading.RLock":
        """A lock of the interpreter's, since a signal's exception could part an `__enter__` in Python from its exit."""
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, threading.RLock())

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """For a lock that our own threads wait for. On one line, so that not even a debugger's exit can leak it."""
        with self.own(): return work(*arguments)  # fmt: skip  # noqa: E701


class cached_property(Generic[Result]):
    """Python 3.11's has a lock."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Result:
        if instance is None:
            return self  # type: ignore[return-value]
        found: Result = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return found
