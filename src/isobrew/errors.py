"""The exceptions that isobrew raises for input it cannot use, and its one kind of warning."""

import contextlib
import sys
import warnings
from collections.abc import Iterator


class Error(RuntimeError):
    """Something the user can fix. Commands print its message without a traceback."""


class ModelError(Error, ValueError):
    """A definition, a weights file or a snapshot is missing, malformed or does not fit."""


class InputError(Error, ValueError):
    """Data given to a net is missing, unreadable or has a shape or value that the net cannot take."""


class DeviceError(Error):
    """A device is missing, out of memory or cannot keep isobrew's arithmetic."""


class ModelWarning(UserWarning):
    """The model runs, but probably not as its author meant."""


def warn(message: str, category: type[Warning] = ModelWarning) -> None:
    """Names the line of the user's program that led here, however deep the call is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("isobrew", "caffe", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def is_timeout(error: BaseException) -> bool:
    """Whether it is a signal handler's TimeoutError, which is an OSError and yet says nothing about any file."""
    return isinstance(error, TimeoutError) and error.errno is None


def require(condition: object, message: str) -> None:
    if not condition:
        raise ModelError(message)


@contextlib.contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise DeviceError(f"out of memory: {str(error) or 'an allocation has failed'}") from None


@contextlib.contextmanager
def passing_timeouts() -> Iterator[None]:
    """Raises a timeout as itself, where a reader or a writer took it for the OSError of its file."""
    handled = sys.exception()  # the caller's own, which every new error has as its context
    try:
        yield
    except Error as error:
        cause = error.__context__
        while cause and cause is not handled:
            if is_timeout(cause):
                raise cause from None
            cause = cause.__context__
        raise


@contextlib.contextmanager
def error_context(where: str) -> Iterator[None]:
    """Says where an error arose: in which file, layer or node."""
    try:
        with passing_timeouts(), explaining_memory():
            yield
    except Error as error:
        error.args = (f"{where}: {error}",)
        raise
