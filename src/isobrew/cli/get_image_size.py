"""`get_image_size`: SSD's tool for writing a `name_size_file`."""

import os
import re
from pathlib import PurePath

import click

from isobrew.errors import InputError
from isobrew.files import atomic_write
from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.data.lists import as_saved, read_lines
from isobrew.pictures.images import read_image

from .annotations import split_pair


def _read_ids(path: str) -> dict[str, str]:
    ids: dict[str, str] = {}
    for number, line in read_lines(path):
        *name, value = line.rsplit(None, 1)
        if not name or not re.fullmatch("-?[0-9]{1,100}", value):
            raise InputError(f'{path}, line {number}: expected a name and a whole number, not "{line:.200}"')
        if name[0] in ids:
            raise InputError(f'{path}, line {number}: the name "{name[0]}" is given twice')
        ids[name[0]] = str(int(value))
    return ids


@click.command("get_image_size")
@click.argument("root", metavar="ROOTFOLDER/")
@click.argument("listing", metavar="LISTFILE")
@click.argument("output", metavar="OUTFILE")
@click.option("--name_id_file", default="", metavar="FILE", help="Lines of a name and the number to write for it.")
def command(root: str, listing: str, output: str, name_id_file: str) -> None:
    """Write the name, height and width of each picture in a list.

    LISTFILE is as for convert_annoset. A name has no folder and no suffix.
    """
    log.configure()
    lines, ids, sizes = read_lines(listing), _read_ids(name_id_file) if name_id_file else None, []
    log.log(f"A total of {len(lines)} images.", "get_image_size.cpp:61")
    for number, line in lines:
        path = as_saved(os.path.join(root, "") + split_pair(line)[0])
        name, where = PurePath(path).stem, f'"{path}", line {number} of {listing}'
        if ids and name not in ids:
            raise InputError(f'{where}: {name_id_file} has no line for "{name}"')
        height, width, _ = read_image(path, True, where).shape
        sizes.append(f"{ids[name] if ids else name} {height} {width}\n")
    with atomic_write(output) as file:
        file.write("".join(sizes).encode(errors="surrogateescape"))
    log.log(f"Processed {len(sizes)} files.", "get_image_size.cpp:105")
