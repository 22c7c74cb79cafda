"""Blocks of settings that plugins define, such as `foo_param { }`.

The schema is fixed once it is loaded, so a LayerParameter holds such a block as text, in one of its `setting`s. That
survives any copy or file, has no field number to clash, and leaves a built-in block of the same name as it is.
"""

import re
import textwrap

from google.protobuf import text_encoding, text_format

from isobrew.errors import ModelError, require

from .layer_types import REGISTERED
from .schema import Message, pb

_HELD = re.compile(r'^( *)setting \{\n *name: "(\w+)"\n *text: "(.*)"\n *\}$', re.MULTILINE)


def may_have_blocks(text: str) -> bool:
    return any(layer.own_blocks and name in text for name, layer in REGISTERED.items())


def as_settings(blocks: Message) -> list[Message]:
    """For each block that is given."""
    return [pb.Setting(name=f.name, text=text_format.MessageToString(block)) for f, block in blocks.ListFields()]


def read_blocks(spec: Message, blocks: Message | None) -> None:
    """Fills a plugin's message from a layer. A program may also have set a built-in block of the same name."""
    own = {name: getattr(blocks, name) for name in blocks.DESCRIPTOR.fields_by_name} if blocks is not None else {}
    require(not any(s.HasField("value") for s in spec.setting), "a setting with a value is for elementwise types")
    given = [(setting.name, setting.text) for setting in spec.setting]
    given += [
        (f.name, text_format.MessageToString(block)) for f, block in spec.ListFields() if f.name.endswith("_param")
    ]
    for name, text in given:
        require(name in own, f"a {spec.type} layer does not read {name}; it takes {', '.join(own) or 'no settings'}")
        require([other for other, _ in given].count(name) == 1, f'"{name}" is given twice')
        try:
            text_format.Parse(text, own[name])
        except text_format.ParseError as error:
            raise ModelError(f"{name} does not fit its plugin's message: {str(error).rpartition(' : ')[2]}") from None
    for name, block in own.items():  # so that one with required fields cannot be left out
        missing = block.FindInitializationErrors()
        require(not missing, f"missing {', '.join(f'{name}.{field}' for field in missing)}")


def written_out(printed: str) -> str:
    """A message as protobuf prints it, with the plugins' blocks as their authors write them."""

    def block(held: re.Match[str]) -> str:
        inside = textwrap.indent(text_encoding.CUnescape(held[3]).decode(), f"{held[1]}  ")
        return f"{held[1]}{held[2]} {{\n{inside}{held[1]}}}"

    return _HELD.sub(block, printed)
