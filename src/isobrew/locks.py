"""Locks that a forked child never finds held by a thread which it does not have."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")
_forks: list[None] = []  # one for each that led to this process. Asking for its id would cost a system call.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=functools.partial(_forks.append, None))


class ProcessLock:
    """Use as `with lock.own():`. What it guards must be sound wherever its holder stops, since a fork does not wait."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def own(self) -> "threading.RLock":
        """A built-in lock, since a signal's exception could come between a Python `__enter__` and its exit."""
        process = len(_forks)
        return self._locks.get(process) or self._locks.setdefault(process, threading.RLock())

    def is_owned(self) -> bool:
        """By this thread."""
        return bool(self.own()._is_owned())  # type: ignore[attr-defined]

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
