"""`create_label_map`: SSD's tool for turning a list of class names into a LabelMap."""

import re

import click

from isobrew.errors import InputError
from isobrew.frontends.caffe.formats.schema import pb

from . import tools
from .text_files import read_text_lines


@click.command("create_label_map")
@click.argument("names", metavar="MAPFILE")
@click.argument("output", metavar="OUTFILE")
@click.option("--include_background", is_flag=True, help="Start with none_of_the_above, as label 0.")
@click.option("--delimiter", default=" ", metavar="CHARACTERS", help="Each of them ends a field. Default: a space.")
def command(names: str, output: str, include_background: bool, delimiter: str) -> None:
    """Write a label map for convert_annoset.

    Each line of MAPFILE is a name, then optionally its label, and then optionally a name to display.
    """
    label_map, first = pb.LabelMap(), None
    if include_background:
        label_map.item.add(name="none_of_the_above", label=0, display_name="background")
    for number, line in enumerate(map(str.strip, read_text_lines(names)), 1):
        if not line:
            continue
        fields = [field.strip() for field in (re.split(f"[{re.escape(delimiter)}]+", line) if delimiter else [line])]
        first, where = first or len(fields), f"{names}, line {number}"
        label = fields[1] if len(fields) > 1 else str(len(label_map.item))
        if len(fields) != first or first > 3 or not re.fullmatch(r"[-+]?[0-9]{1,9}", label):
            need = "a name, or a name and a whole number, or those and a name to display, as on every other line"
            raise InputError(f'{where}: expected {need}, not "{line}"; if names hold spaces, set --delimiter')
        label_map.item.add(name=fields[0], label=int(label), display_name=fields[2 if first == 3 else 0])
    if not first:
        raise InputError(f"{names}: the list is empty")
    tools.write_prototxt(output, label_map)
