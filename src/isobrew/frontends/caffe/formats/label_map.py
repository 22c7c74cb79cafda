"""SSD's LabelMap, which gives each class's name its label."""

from isobrew.limits import MAX_TEXT_BYTES

from . import prototxt
from .schema import Message, pb
from .text_files import read_text_lines


def read_label_map(path: str) -> list[Message]:
    """Its items. As in any prototxt, a comment may hold any bytes."""
    return parse_label_map(read_text_lines(path, "backslashreplace", MAX_TEXT_BYTES), path)


def parse_label_map(lines: list[str], path: str) -> list[Message]:
    prototxt.parse("\n".join(lines), label_map := pb.LabelMap(), path)
    return list(label_map.item)
