"""Makes isobrew's errors also `cv2.error`, which is what scripts catch."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from isobrew.errors import DeviceError, Error, InputError, ModelError, explaining_memory

from .opencv import installed_opencv

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
UNSPECIFIED_ERROR = -2  # cv2.Error.StsError


def raises_cv2_errors(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            with explaining_memory():
                return function(*args, **kwargs)
        except Error as error:
            kind = next(kind for kind in (ModelError, InputError, DeviceError, Error) if isinstance(error, kind))
            raise _cv2_error(kind, str(error), function.__name__).with_traceback(error.__traceback__) from None

    return wrapper


def _cv2_error(kind: type, message: str, function: str) -> Error:
    error = _with_cv2_base(kind)(message)
    vars(error).update(code=UNSPECIFIED_ERROR, err=message, msg=message, func=function, file="", line=0)
    return error


@functools.cache
def _with_cv2_base(kind: type) -> type[Error]:
    """Made at the first error, so that a net that works never imports OpenCV."""
    if not (cv2 := installed_opencv()):
        return kind

    def reduce(error: Any) -> tuple[Any, ...]:  # pickle cannot find this class by its name
        return _cv2_error, (kind, error.msg, error.func)

    return type(kind.__name__, (kind, cv2.error), {"__module__": kind.__module__, "__reduce__": reduce})
