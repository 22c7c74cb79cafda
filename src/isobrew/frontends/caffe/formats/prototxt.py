"""Protobuf's text format as Caffe's C++ parser takes it, with errors that say where and suggest a name."""

import bisect
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from google.protobuf import text_encoding, text_format

from isobrew.errors import ModelError

from .layer_types import own_blocks
from .plugin_blocks import as_settings, may_have_blocks
from .respelling import respelled
from .scanning import LAYER_FIELDS, STRING_OR_COMMENT, Field, replaced, scan
from .schema import Message, pb
from .spelling import suggest as suggest
from .unknown_names import describe_value, listing, unknown_in_text

_DETACHED_MINUS = re.compile(rf"{STRING_OR_COMMENT}|-((?:\s|#.*)++)")
_STRUCTURE = re.compile(rf"{STRING_OR_COMMENT}|(\w++)(?:[\s:\[]|#.*\n)*+([{{<])|\w+|([{{<])|([}}>])")
_UNKNOWN = re.compile(r'has no field named "(?!layers?")|Enum type "[^"]*" has no value')


@dataclass
class _Block:
    """A message in braces."""

    field: str
    start: int
    depth: int
    end: int | None = None


def parse(text: str, message: Message, name: str) -> None:
    """Fill `message` from `text`. `name` stands for the file in errors."""
    if re.search(r"-[\s#]", text):  # C++ takes a minus sign as a token of its own; Python does not
        text = _DETACHED_MINUS.sub(lambda match: f"{match[1]}-" if match[1] else match[0], text)
    text = respelled(text, message.DESCRIPTOR)
    blocks = [f for f in scan(text, message.DESCRIPTOR) if f.is_plugins and f.stop] if may_have_blocks(text) else []
    parsed = text
    try:
        parsed = replaced(text, [(block, _as_setting(block, text)) for block in blocks])
        text_format.Parse(parsed, message)
    except text_format.ParseError as error:
        unknown = list(unknown_in_text(text, message.DESCRIPTOR, name)) if _UNKNOWN.search(str(error)) else []
        raise (listing(unknown) if unknown else _explain(error, parsed, name)) from None


def _as_setting(block: Field, text: str) -> str:
    """A plugin's block, in the form that the schema has for it."""
    message: Any = own_blocks(block.layer.type or "") if block.layer else None
    written = text[block.start : block.stop]
    try:
        (setting,) = as_settings(text_format.Parse(written, message()))
    except text_format.ParseError:  # again where it stands in the file, for the error's line and column
        text_format.Parse(re.sub(r"[^\n]", " ", text[: block.start]) + written, message())
        raise
    return f"setting {{ {text_format.MessageToString(setting, as_one_line=True)} }}"


def layer_lines(text: str) -> list[int]:
    """The line on which each layer of a net starts."""
    lines, line, position = [], 1, 0
    for block in _blocks(text):
        if block.depth == 0 and block.field in LAYER_FIELDS:
            line += text.count("\n", position, block.start)
            position = block.start
            lines.append(line)
    return lines


def _blocks(text: str) -> Iterator[_Block]:
    """Each block as it opens. Its `end` is set when it closes."""
    open_blocks: list[_Block] = []
    last_closed = ""
    for match in _STRUCTURE.finditer(text):
        if match.lastindex in (2, 3):
            # A block without a name is a later item of a list.
            open_blocks.append(_Block(match[1] or last_closed, match.start(), len(open_blocks)))
            yield open_blocks[-1]
        elif match.lastindex == 4 and open_blocks:
            block = open_blocks.pop()
            block.end, last_closed = match.end(), block.field


def _explain(error: Any, text: str, name: str) -> ModelError:
    lines = text.split("\n")
    line, column = min(error.GetLine() or 1, len(lines)), error.GetColumn() or 1
    position = sum(len(earlier) + 1 for earlier in lines[: line - 1]) + column - 1
    problem = re.sub(r"^\d+(:\d+)? : ", "", str(error)).removeprefix(f"'{lines[line - 1]}': ").removeprefix("'': ")
    if problem.startswith("Couldn't parse string") and (fault := _undecodable(text, position)):
        position, byte = fault
        line = text.count("\n", 0, position) + 1
        problem = f"this string is not UTF-8 (byte 0x{byte:02x}): save the file as UTF-8"
    elif "codec can't" in problem:
        problem = "this string has a bad escape: write a backslash as two, or use / in a path"
    blocks = list(_blocks(text))
    around = [block for block in blocks if block.start < position and (block.end is None or position < block.end)]
    layer = next((block for block in around if block.field in LAYER_FIELDS), None)
    label = _layer_label(text, layer, blocks) if layer else ""
    return ModelError(f"{name}:{line}: {label}{_reword(problem, text[max(position - 200, 0) : position])}")


def _undecodable(text: str, blamed: int) -> tuple[int, int] | None:
    """Where the string that is not UTF-8 starts, and its bad byte. Protobuf blames the token that follows it.

    Adjacent strings are one value, and a character may lie across two.
    """
    fault = None
    tokens = (token for token in re.finditer(rf"{STRING_OR_COMMENT}|\w+|\S", text) if token[0][0] != "#")
    for are_strings, run in itertools.groupby(tokens, lambda token: token[0][0] in "\"'"):
        strings = list(run)
        if fault and strings[0].start() >= blamed:
            break  # an earlier fault was in a field of bytes
        if are_strings:
            pieces = [text_encoding.CUnescape(string[0][1:-1]) for string in strings]
            try:
                b"".join(pieces).decode()
            except UnicodeDecodeError as error:
                index = bisect.bisect(list(itertools.accumulate(map(len, pieces))), error.start)
                fault = strings[index].start(), error.object[error.start]
    return fault


def _layer_label(text: str, layer: _Block, blocks: list[_Block]) -> str:
    """The layer's name comes from the text, since parsing may have stopped before it."""
    for match in re.compile(rf"""{STRING_OR_COMMENT}|\bname\s*:\s*(["'])(.*?)\1""").finditer(text, layer.start):
        position = match.start()
        if position >= (layer.end or len(text)):
            break
        if match[1]:
            around = [block for block in blocks if block.start < position < (block.end or len(text))]
            if around[-1].field in LAYER_FIELDS:
                return f'layer "{match[2]}": '
    return ""


def _reword(problem: str, before: str) -> str:
    """Put protobuf's complaint in terms of the file. `before` is the text that leads up to the fault."""
    if match := re.match(r'Message type "(.*)" has no field named "(.*)"', problem):
        message = pb.DESCRIPTOR.pool.FindMessageTypeByName(match[1])
        if match[2] in LAYER_FIELDS and message.name != "SolverParameter":
            return f'"{match[2]}" cannot stand inside {message.name}; is a closing brace missing above?'
        return f'unknown field "{match[2]}" in {message.name}{suggest(match[2], message.fields_by_name)}'
    if match := re.match(r'Message type ".*" should not have multiple "(.*)" fields', problem):
        return f'"{match[1]}" is given twice'
    if re.match(r'Expected "[}>]"', problem):
        return "the file ends before the closing brace"
    field = re.search(r"(\w+)\s*:\s*(\[[^\]]*)?\Z", before)
    subject = f"{field[1]}: " if field else ""
    if match := re.match(r'Enum type "(.*?)" has no value (?:named|with number) (.*)\.', problem):
        return subject + describe_value(pb.DESCRIPTOR.pool.FindEnumTypeByName(match[1]), match[2])
    return subject + problem[:1].lower() + problem[1:200].removesuffix(".")
