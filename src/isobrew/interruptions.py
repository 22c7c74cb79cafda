"""A signal's handler, such as Ctrl-C's or a timeout's, can raise between any two steps of Python code."""

import itertools
import operator
from collections.abc import Iterable
from typing import Any

from .errors import Error


def call_all(calls: Iterable[tuple[Any, ...]]) -> list[Any]:
    """Makes all the calls or none. Each is a compiled function and its arguments, so no Python runs in between."""
    return list(itertools.starmap(operator.call, list(calls)))


def is_interruption(error: BaseException) -> bool:
    """Whether the work that it ended may be tried again as it was. An Error says what is wrong with that work."""
    return not isinstance(error, Error)
