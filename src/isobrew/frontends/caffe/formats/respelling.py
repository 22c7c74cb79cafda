"""Fields to which two forks gave one name but different types. The rarer form is read under another name."""

import re
from typing import Any

from .scanning import scan

_CANDIDATES = re.compile(r"\b(?:resize|upsample)_param\b")


def respelled(text: str, root: Any) -> str:
    """MobileNet-YOLO repeats SSD's `resize_param`, and converters write a float as Upsample's `scale`."""
    pieces: list[str] = []
    copied, has_resizing = 0, False
    for field in scan(text, root) if _CANDIDATES.search(text) else ():
        key, prefix = (field.message.name, field.name), ""
        if field.name == "transform_param":
            has_resizing = False
        elif key == ("TransformationParameter", "resize_param"):
            prefix, has_resizing = "further_" * has_resizing, True
        elif key == ("UpsampleParameter", "scale") and re.search(r"\.|\d[eEfF]|[nN]", "".join(field.words[2:])):
            prefix = "real_"
        pieces += text[copied : field.start], prefix
        copied = field.start
    return "".join([*pieces, text[copied:]])
