"""`create_label_map`: SSD's tool for turning a list of class names into a LabelMap."""

import re

import click

from isobrew.errors import InputError
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.text_files import read_text_lines
from isobrew.limits import MAX_TEXT_BYTES

from . import tools

LABEL = re.compile(r"([-+]?[0-9]{1,9})(?:\.0*)?")
UNSPLIT = re.compile(r"[^,;\t]+([,;\t]) *[0-9]+(?:\1.*)?")  # a name and a label, with another delimiter than was given


def _fields(line: str, delimiters: str) -> list[str]:
    """A spreadsheet may have put them in quotes, and added empty ones at the end."""
    if not delimiters:
        return [line] if line else []
    ends = re.escape(delimiters) + "\t" * (" " in delimiters)
    found = re.findall(rf'(?:\A|[{ends}]++)(?:"((?:[^"]|"")*+)"(?![^{ends}])|([^{ends}]*))', line)
    fields = [(quoted.replace('""', '"') or plain).strip() for quoted, plain in found]
    while fields and not fields[-1]:
        fields.pop()
    return fields


@click.command("create_label_map")
@click.argument("names", metavar="MAPFILE")
@click.argument("output", metavar="OUTFILE")
@click.option("--include_background", is_flag=True, help="Start with none_of_the_above, as label 0.")
@click.option("--delimiter", default=" ", metavar="CHARACTERS", help="Each ends a field. Default: a space or tab.")
def command(names: str, output: str, include_background: bool, delimiter: str) -> None:
    """Write a label map for convert_annoset.

    Each line of MAPFILE is a name, then optionally its label, and then optionally a name to display.
    """
    label_map, lines = pb.LabelMap(), enumerate(map(str.strip, read_text_lines(names, limit=MAX_TEXT_BYTES)), 1)
    if not (rows := [(number, line, fields) for number, line in lines if (fields := _fields(line, delimiter))]):
        raise InputError(f"{names}: the list is empty")
    if delimiter and all(len(fields) == 1 and UNSPLIT.fullmatch(line) for _, line, fields in rows):
        number, line, _ = rows[0]
        raise InputError(f'{names}, line {number}: "{line:.200}" seems to be a name and a label: set --delimiter')
    if include_background:
        label_map.item.add(name="none_of_the_above", label=0, display_name="background")
    count = len(rows[0][2])
    for number, line, fields in rows:
        label = LABEL.fullmatch(fields[1] if len(fields) > 1 else str(len(label_map.item)))
        if len(fields) != count or count > 3 or not fields[0] or not label:
            need = "a name, or a name and a whole number, or those and a name to display, as on every other line"
            advice = "if names hold spaces, set --delimiter"
            raise InputError(f'{names}, line {number}: expected {need}, not "{line:.200}"; {advice}')
        label_map.item.add(name=fields[0], label=int(label[1]), display_name=fields[2 if count == 3 else 0])
    tools.write_prototxt(output, label_map)
