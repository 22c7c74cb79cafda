"""A signal's handler, such as Ctrl-C's or a timeout's, can raise between any two steps of Python code."""

import collections
import itertools
import operator
from collections.abc import Iterable
from typing import Any

from .errors import Error


def call_all(calls: Iterable[tuple[Any, ...]]) -> None:
    """Makes all the calls or none. Each is a compiled function and its arguments, so no Python runs in between."""
    collections.deque(itertools.starmap(operator.call, list(calls)), maxlen=0)


def is_interruption(error: BaseException) -> bool:
    """Whether the work that it ended may be tried again as it was. An Error says what is wrong with that work."""
    return not isinstance(error, Error)
