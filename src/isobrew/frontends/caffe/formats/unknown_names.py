"""One error for all the layer types, fields and enum values of a file that isobrew does not know."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from isobrew.errors import ModelError

from .foreign_names import fork_of_field, fork_of_type
from .layer_types import REFUSED, REGISTERED, own_blocks
from .scanning import LAYER_FIELDS, Field, scan
from .spelling import suggest

MAX_LINES_NAMED = 5
PLUGINS = "A plugin can add layer types and their settings: see docs/extending.md."


class Unknown(NamedTuple):
    """One use of a name. Only the first use of each is described."""

    key: tuple[str, ...]  # "type", "field" or "value", and then what tells it from others
    where: str
    line: int | None
    describe: Callable[[], str]


def listing(found: Iterable[Unknown]) -> ModelError:
    """A line for each name, at its first use."""
    uses: dict[tuple[str, ...], list[Unknown]] = {}
    for unknown in found:
        uses.setdefault(unknown.key, []).append(unknown)
    lines = [f"{first.where}: {first.describe()}{_further(others)}" for first, *others in uses.values()]
    lacking = (key[0] != "value" and "; did you mean " not in line for key, line in zip(uses, lines, strict=True))
    return ModelError("\n".join([*lines, PLUGINS] if any(lacking) else lines))


def _further(uses: list[Unknown]) -> str:
    lines = [str(line) for line in dict.fromkeys(use.line for use in uses) if line]
    named = ", ".join(lines[:MAX_LINES_NAMED]) + ", ..." * (len(lines) > MAX_LINES_NAMED)
    places = f", on line{'s' * (len(lines) > 1)} {named}" if lines else ""
    return f" ({len(uses)} more use{'s' * (len(uses) > 1)}{places})" if uses else ""


def _origin(fork: str | None) -> str:
    return f", which comes from {fork}" if fork else ""


def describe_type(name: str) -> str:
    if name in REFUSED:
        return f'isobrew has no layer type "{name}": {REFUSED[name]}'
    types = (known for known in REGISTERED if "::" not in known)
    return f'unknown layer type "{name}"{_origin(fork_of_type(name)) or suggest(name, types)}'


def unknown_type(name: str, where: str, line: int | None) -> Unknown:
    return Unknown(("type", name), where, line, lambda: describe_type(name))


def describe_field(field: Field) -> str:
    message = field.message
    blocks = own_blocks(field.layer.type or "") if field.layer and message.name == "LayerParameter" else None
    names = [*(blocks.DESCRIPTOR.fields_by_name if blocks else ()), *message.fields_by_name]
    fork = fork_of_field(message.name, field.name)
    return f'"{field.name}" in {message.name}{_origin(fork) or suggest(field.name, names)}'


def describe_value(enum: Any, value: str) -> str:
    is_type, values = enum.full_name == "caffe.V1LayerParameter.LayerType", enum.values_by_name
    if is_type and value[0] in "\"'":
        return 'a quoted type belongs in "layer", not in the older "layers"'
    value = value.strip("\"'")
    others = "" if is_type else f"; choose from {', '.join(values)}"
    return (
        f"unknown value {value}{_origin(fork_of_type(value) if is_type else None) or suggest(value, values) or others}"
    )


def unknown_in_text(text: str, root: Any, name: str) -> Iterator[Unknown]:
    """In the layers of every phase. `name` stands for the file."""
    for field in scan(text, root):
        if not field.known and field.name in LAYER_FIELDS:  # a brace is missing, so all that follows is misplaced
            return
        label = f': layer "{field.layer.name}"' if field.layer and field.layer.name is not None else ""
        yield from _unknown_in_field(field, f"{name}:{field.line}{label}")


def _unknown_in_field(field: Field, where: str) -> Iterator[Unknown]:
    key, values = (field.message.name, field.name), [word for word in field.words[2:] if word not in "[],;"]
    if not field.known:
        yield Unknown(("field", *key), where, field.line, lambda: f"unknown field {describe_field(field)}")
    elif enum := field.known.enum_type:
        for value in values:
            if value not in enum.values_by_name and value not in map(str, enum.values_by_number):
                text = f"{field.name}: {describe_value(enum, value)}"
                yield Unknown(("value", *key, value), where, field.line, text.__str__)
    elif key == ("LayerParameter", "type") and field.layer and field.layer.type not in (None, *REGISTERED):
        yield unknown_type(str(field.layer.type), where, field.line)
