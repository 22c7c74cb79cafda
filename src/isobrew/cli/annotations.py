"""Files that list a picture's objects: PASCAL VOC's XML, COCO's JSON split by picture, and plain text."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from isobrew.errors import InputError
from isobrew.frontends.caffe.formats.text_files import read_text_lines
from isobrew.limits import MAX_NESTING, MAX_TEXT_BYTES

PAIR = re.compile(r"(\S+)\s+(\S+)|([^\t]*\S) *\t\s*(.+)|(.*?\.[A-Za-z]\w{1,3})\s+(.+)")
TOO_DEEP = f"it is nested deeper than isobrew's limit of {MAX_NESTING} levels"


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


def _number(value: Any, what: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        problem = "is missing" if value is None else f'must be a number, not "{value!s:.200}"'
        raise InputError(f"{what} {problem}") from None
    if not abs(number) < 2**31:
        raise InputError(f"{what} must lie between -2^31 and 2^31, and {number:g} does not")
    return number


def _size(width: Any, height: Any) -> tuple[float, float] | None:
    """Labelling tools write 0, or nothing, for a size that they do not know."""
    size = _number(width or 0, "the width"), _number(height or 0, "the height")
    return size if min(size) > 0 else None


def _parse_xml(text: str) -> Element:
    def refuse(name: str, *_: Any) -> None:
        raise InputError(f'it declares or uses the XML entity "{name}", and isobrew expands none')

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(opened) == MAX_NESTING:
            raise InputError(TOO_DEEP)
        opened.append(tree.start(tag, attributes))

    parser, tree, opened = expat.ParserCreate(), TreeBuilder(), list[Element]()
    parser.StartElementHandler, parser.CharacterDataHandler = start, tree.data
    parser.EndElementHandler = lambda _: tree.end(opened.pop().tag)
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
        is_difficult = bool(re.fullmatch(r"1(\.0*)?|true|yes", element.findtext("difficult", "").strip().lower()))
        objects.append(Object(element.findtext("name", "").strip(), corners, is_difficult))
    if not objects and any(element.tag.lower() == "object" for element in root.iter()):
        raise InputError("each object must be an <object>, in lower case, directly inside <annotation>")
    return Annotations(objects, _size(*(root.findtext(f"size/{side}", "").strip() for side in ("width", "height"))))


def _parse_json(text: str) -> Any:
    try:
        root = json.loads(text)
    except ValueError as error:
        raise InputError(f"it is not JSON: {error}; is --label_type right?") from None
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    level = [root] if isinstance(root, dict | list) else []
    for _ in range(MAX_NESTING):
        inner = (value for each in level for value in (each.values() if isinstance(each, dict) else each))
        level = [value for value in inner if isinstance(value, dict | list)]
    if level:
        raise InputError(TOO_DEEP)
    return root


def read_json(lines: list[str]) -> Annotations:
    root = _parse_json("\n".join(lines))
    if not isinstance(root, dict) or not isinstance(root.get("annotation"), list):
        raise InputError('it needs a list "annotation" of one picture\'s objects')
    objects = []
    for number, entry in enumerate(root["annotation"], 1):
        box = entry.get("bbox") if isinstance(entry, dict) and "category_id" in entry else None
        if not isinstance(box, list) or len(box) != 4:
            raise InputError(f'object {number} needs a "category_id", and a "bbox" of x, y, width and height')
        x, y, width, height = (_number(value, f"each part of the bbox of object {number}") for value in box)
        is_crowd = _number(entry.get("iscrowd", 0), f"the iscrowd of object {number}") != 0
        name = entry["category_id"]
        name = int(name) if isinstance(name, float) and name.is_integer() else name  # as pandas writes a column
        objects.append(Object(str(name).strip(), [x, y, x + width, y + height], is_crowd))
    image = root["image"] if isinstance(root.get("image"), dict) else {}
    return Annotations(objects, _size(image.get("width"), image.get("height")))


def read_txt(lines: list[str]) -> Annotations:
    objects = []
    for number, line in enumerate(lines, 1):
        if not (words := line.split()):
            continue
        if len(words) != 5:
            raise InputError(f'line {number} must be a label, xmin, ymin, xmax and ymax, not "{line.strip():.200}"')
        label, *corners = (_number(word, f"each word of line {number}") for word in words)
        if label % 1:
            raise InputError(f"the label on line {number} must be a whole number, not {label:g}")
        objects.append(Object(int(label), corners, False))
    sides = [side for each in objects for side in each.corners]
    if any(side % 1 for side in sides) and all(0 <= side <= 1 for side in sides):
        raise InputError("its numbers are fractions, as in Darknet's files, but must be corners in pixels")
    return Annotations(objects)


READERS: dict[str, Callable[[list[str]], Annotations]] = {"xml": read_xml, "json": read_json, "txt": read_txt}


def read_annotations(path: str, kind: str) -> Annotations:
    """Bytes that are not UTF-8 do no harm where they usually are, in a path or a comment."""
    return READERS[kind](read_text_lines(path, "replace", MAX_TEXT_BYTES))
