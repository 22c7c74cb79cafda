"""Files that list a picture's objects: PASCAL VOC's XML, COCO's JSON split by picture, and plain text."""

import json
import math
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from isobrew.errors import InputError

from .text_files import read_text_lines

PAIR = re.compile(r"(\S+)\s+(\S+)|([^\t]*\S) *\t\s*(.+)|(.*?\.[A-Za-z]\w{1,3})\s+(.+)")


class Object(NamedTuple):
    name: str | int  # or, in plain text, the label itself
    corners: list[float]  # xmin, ymin, xmax and ymax, in pixels
    is_difficult: bool


class Annotations(NamedTuple):
    objects: list[Object]
    size: tuple[float, float] | None = None  # the picture's width and height, if the file gives them


def split_pair(line: str) -> tuple[str, str]:
    """A picture and what follows it, if anything. A name with spaces ends at a tab, or else at its suffix."""
    match = PAIR.fullmatch(line)
    first, second = filter(None, match.groups()) if match else (line, "")
    return first, second


def as_saved(path: str) -> str:
    """A list that was made by adding ".jpg" or ".xml" to names also finds ".JPG" and ".XML", as it does on Windows."""
    stem, suffix = os.path.splitext(path)
    return next(filter(os.path.exists, (path, stem + suffix.lower(), stem + suffix.upper())), path)


def _number(value: Any, what: str) -> float:
    try:
        if math.isfinite(number := float(value)) and abs(number) < 2**31:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{what} is missing" if value is None else f'{what} must be a number, not "{value}"')


def _size(width: Any, height: Any) -> tuple[float, float] | None:
    """Labelling tools write 0, or nothing, for a size that they do not know."""
    size = _number(width or 0, "the width"), _number(height or 0, "the height")
    return size if min(size) > 0 else None


def _parse_xml(text: str) -> Element:
    def refuse(name: str, *_: Any) -> None:
        raise InputError(f'it declares or uses the XML entity "{name}", and isobrew expands none')

    parser, tree = expat.ParserCreate(), TreeBuilder()
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = tree.start, tree.end, tree.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(re.sub(r"\A(\s*)<\?xml[^>]*>", r"\1", text), True)  # which may follow blank lines
    except expat.ExpatError as error:
        raise InputError(f"it is not XML: {error}; is --label_type right?") from None
    return tree.close()


def read_xml(lines: list[str]) -> Annotations:
    root, objects = _parse_xml("\n".join(lines)), []
    if root.tag != "annotation":
        raise InputError(f"its outermost element is <{root.tag}>, not <annotation>")
    for number, element in enumerate(root.findall("object"), 1):
        sides = "xmin", "ymin", "xmax", "ymax"
        corners = [_number(element.findtext(f"bndbox/{side}"), f"the {side} of object {number}") for side in sides]
        is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
        objects.append(Object(element.findtext("name", "").strip(), corners, is_difficult))
    return Annotations(objects, _size(*(root.findtext(f"size/{side}", "").strip() for side in ("width", "height"))))


def read_json(lines: list[str]) -> Annotations:
    try:
        root = json.loads("\n".join(lines))
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not JSON: {error}; is --label_type right?") from None
    if not isinstance(root, dict) or not isinstance(root.get("annotation"), list):
        raise InputError('it needs a list "annotation" of one picture\'s objects')
    objects = []
    for number, entry in enumerate(root["annotation"], 1):
        box = entry.get("bbox") if isinstance(entry, dict) and "category_id" in entry else None
        if not isinstance(box, list) or len(box) != 4:
            raise InputError(f'object {number} needs a "category_id", and a "bbox" of x, y, width and height')
        x, y, width, height = (_number(value, f"each part of the bbox of object {number}") for value in box)
        is_crowd = _number(entry.get("iscrowd", 0), f"the iscrowd of object {number}") != 0
        objects.append(Object(str(entry["category_id"]), [x, y, x + width, y + height], is_crowd))
    image = root["image"] if isinstance(root.get("image"), dict) else {}
    return Annotations(objects, _size(image.get("width"), image.get("height")))


def read_txt(lines: list[str]) -> Annotations:
    objects = []
    for number, line in enumerate(lines, 1):
        if not (words := line.split()):
            continue
        if len(words) != 5:
            raise InputError(f'line {number} must be a label, xmin, ymin, xmax and ymax, not "{line.strip()}"')
        label, *corners = (_number(word, f"each word of line {number}") for word in words)
        if label % 1:
            raise InputError(f"the label on line {number} must be a whole number, not {label:g}")
        objects.append(Object(int(label), corners, False))
    return Annotations(objects)


READERS: dict[str, Callable[[list[str]], Annotations]] = {"xml": read_xml, "json": read_json, "txt": read_txt}


def read_annotations(path: str, kind: str) -> Annotations:
    """Bytes that are not UTF-8 do no harm where they usually are, in a path or a comment."""
    return READERS[kind](read_text_lines(path, "replace"))
