"""Walks a prototxt beside the schema without parsing it, so that it can go on past what the schema lacks."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .layer_types import own_blocks

STRING_OR_COMMENT = r""""[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'|#.*"""
LAYER_FIELDS = ("layer", "layers")
_TOKEN = re.compile(rf"{STRING_OR_COMMENT}|[\w.+-]+|\S")
_OPENING, _CLOSING = ("{", "<", "["), ("}", ">", "]")


class LayerHead(NamedTuple):
    number: int  # among the file's layers
    name: str | None
    type: str | None


class Field(NamedTuple):
    """One field as it is written."""

    name: str
    message: Any  # the descriptor of the message that it stands in
    known: Any  # its own descriptor, if it has one
    layer: LayerHead | None
    line: int
    start: int
    stop: int | None  # None if it has no value or no end
    words: list[str]  # from its name on
    is_plugins: bool  # whether it is a block that the layer's plugin defines


def scan(text: str, root: Any) -> Iterator[Field]:
    """Every field, except those inside an unknown one. It stops where the text is not well formed."""
    tokens = [token for token in _TOKEN.finditer(text) if not token[0].startswith("#")]
    words = [*(token[0] for token in tokens), "", ""]
    around: list[tuple[Any, LayerHead | None]] = [(None, None)]  # the open messages' fields and layers
    known, layers, position, counted, line = None, 0, 0, 0, 1
    while position < len(tokens) and around:
        word, (parent, layer) = words[position], around[-1]
        message = parent.message_type if parent else root
        if word in ("{", "<"):
            if not (known and known.message_type):
                return
            if known.name in LAYER_FIELDS:
                layers += layer is None
                layer = _head(words, position, layers - 1)
            around.append((known, layer))
        elif word in ("}", ">"):
            known = around.pop()[0]  # a list may go on with another of its messages
        elif word.isidentifier() and words[position + 1] in (":", *_OPENING):
            blocks = own_blocks(layer.type or "") if layer and message.full_name == "caffe.LayerParameter" else None
            own = blocks.DESCRIPTOR.fields_by_name.get(word) if blocks else None
            known = own or message.fields_by_name.get(word)
            end = None if known and known.message_type and not own else _end_of_field(words, position)
            start, stop = tokens[position].start(), tokens[end - 1].end() if end else None
            line, counted = line + text.count("\n", counted, start), start
            yield Field(word, message, known, layer, line, start, stop, words[position : end or 0], bool(own))
            if end and not known:
                position = end - 1
        position += 1


def _head(words: list[str], opening: int, number: int) -> LayerHead:
    """A layer's name and type, which may stand anywhere in it."""
    found: dict[str, str] = {}
    position, depth = opening + 1, 1
    while depth and (word := words[position]):
        depth += (word in _OPENING) - (word in _CLOSING)
        if depth == 1 and words[position + 1] == ":" and words[position + 2].startswith(('"', "'")):
            found.setdefault(word, words[position + 2][1:-1])
        position += 1
    return LayerHead(number, found.get("name"), found.get("type"))


def _end_of_field(words: list[str], name: int) -> int | None:
    """The position after the last word of the field whose name is at `name`; None if it has no value or no end."""
    position, depth = name + 1 + (words[name + 1] == ":"), 0
    while word := words[position]:
        depth += (word in _OPENING) - (word in _CLOSING)
        position += 1
        if depth < 0 or (depth == 0 and words[position] in (":", "{", "<")):  # that was the next field's name
            break
        joins_strings = word[0] in "\"'" and words[position].startswith(('"', "'"))
        if depth == 0 and word != "-" and not joins_strings:
            return position + (words[position] in (",", ";"))
    return None


def replaced(text: str, changes: list[tuple[Field, str]]) -> str:
    """With other text, of one line, in place of those fields. Every line keeps its number."""
    pieces: list[str] = []
    copied = 0
    for field, new in changes:
        assert field.stop is not None
        pieces += text[copied : field.start], new, "\n" * text.count("\n", field.start, field.stop) or " "
        copied = field.stop
    return "".join([*pieces, text[copied:]])
