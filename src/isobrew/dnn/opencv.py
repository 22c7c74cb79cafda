"""The user's own OpenCV, which isobrew never requires."""

import importlib
from typing import Any

from isobrew.errors import Error

replaced: dict[str, Any] = {}  # what `install` found in cv2.dnn, by name


def installed_opencv() -> Any:
    """The module cv2, or None."""
    try:
        return importlib.import_module("cv2")
    except ImportError:
        return None


def required_opencv(purpose: str) -> Any:
    try:
        return importlib.import_module("cv2")
    except ImportError as error:
        raise Error(f"{purpose} needs OpenCV, such as `pip install opencv-python` gives ({error})") from None


def original(name: str, purpose: str) -> Any:
    """A member of cv2.dnn as OpenCV made it."""
    return replaced.get(name) or getattr(required_opencv(purpose).dnn, name)
