"""Takes the fields that the schema lacks out of a net's prototxt, for a reader that passes over them."""

import re
from typing import Any, NamedTuple

from .prototxt import STRING_OR_COMMENT, suggest
from .schema import pb

_TOKEN = re.compile(rf"{STRING_OR_COMMENT}|[\w.+-]+|\S")
_OPENING, _CLOSING = ("{", "<", "["), ("}", ">", "]")


class UnknownField(NamedTuple):
    line: int
    layer: int | None  # which of the file's layers it stands in
    name: str
    description: str  # such as '"strid" in PoolingParameter; did you mean "stride"?'
    values: dict[str, str]  # its own value under its name or, if it is a message, the values inside it


def remove_unknown_fields(text: str) -> tuple[str, list[UnknownField]]:
    """Every line keeps its number. What is not well formed stays, for the parser to report."""
    tokens = [token for token in _TOKEN.finditer(text) if not token[0].startswith("#")]
    words = [*(token[0] for token in tokens), "", ""]
    pieces: list[str] = []
    found: list[UnknownField] = []
    around: list[Any] = [None]  # the fields whose messages are open
    field, layers, position, copied, line = None, 0, 0, 0, 1
    while position < len(tokens) and around:
        word, message = words[position], around[-1].message_type if around[-1] else pb.NetParameter.DESCRIPTOR
        if word in ("{", "<"):
            if not (field and field.message_type):
                break
            layers += len(around) == 1 and field.name in ("layer", "layers")
            around.append(field)
        elif word in ("}", ">"):
            field = around.pop()  # a list may go on with another of its messages
        elif word.isidentifier() and words[position + 1] in (":", *_OPENING):
            field = message.fields_by_name.get(word)
            if not field and (end := _end_of_field(words, position)):
                start, stop = tokens[position].start(), tokens[end - 1].end()
                line += text.count("\n", copied, start)
                in_layer = len(around) > 1 and around[1].name in ("layer", "layers")
                description = f'"{word}" in {message.name}{suggest(word, message.fields_by_name)}'
                values = _values(words[position:end])
                found.append(UnknownField(line, layers - 1 if in_layer else None, word, description, values))
                pieces += text[copied:start], "\n" * text.count("\n", start, stop) or " "
                line, copied, position = line + text.count("\n", start, stop), stop, end - 1
        position += 1
    return "".join([*pieces, text[copied:]]), found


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


def _values(words: list[str]) -> dict[str, str]:
    triples = zip(words, words[1:], words[2:], strict=False)
    return {name: value.strip("\"'") for name, colon, value in triples if colon == ":" and value not in _OPENING}
