"""The layer types by name. The table lies here, below the layers that fill it, because reading a prototxt needs it."""

from typing import Any

from .schema import Message

REGISTERED: dict[str, Any] = {}  # subclasses of Layer
REFUSED: dict[str, str] = {}  # names that other software knows, and why they are missing here


def own_blocks(type_name: str) -> Message | None:
    """For a plugin's type that has blocks such as `foo_param`: the class of a message with a field for each."""
    return REGISTERED[type_name].own_blocks if type_name in REGISTERED else None
