"""Raises at a chosen line of the package, as a signal's handler might."""

import os
import sys

import isobrew

SOURCE = os.path.dirname(os.path.dirname(isobrew.__file__))
PACKAGES = tuple(os.path.join(SOURCE, name) + os.sep for name in ("isobrew", "caffe"))


def lines_of(work, stop=None, handler=None):
    """How many lines the work runs. With `stop`, where that line stands, before which `handler` is called.

    A class of exception is raised instead, and caught here.
    """
    count, place, raised = 0, None, handler if isinstance(handler, type) else ()

    def trace(frame, event, argument):
        nonlocal count, place
        if not frame.f_code.co_filename.startswith(PACKAGES):
            return None
        if event in ("call", "line"):
            count += 1
            if count == stop:
                place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                if raised:
                    raise raised
                handler()
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    except raised:
        if place is None:
            raise
    finally:
        sys.settrace(previous)
    return count if stop is None else place
