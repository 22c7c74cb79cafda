"""`isobrew link_tools`: launchers where Caffe's build puts its programs, so that shell scripts find them."""

import shlex
import sys
from pathlib import Path

import click

from isobrew.errors import Error
from isobrew.files import atomic_write

MARK = "# Written by `isobrew link_tools`."
PROGRAMS = {
    "tools": (
        *("caffe", "convert_imageset", "compute_image_mean", "extract_features"),
        *("upgrade_net_proto_text", "upgrade_net_proto_binary", "upgrade_solver_proto_text"),
        *("convert_annoset", "create_label_map", "get_image_size"),
    ),
    "examples/mnist": ("convert_mnist_data",),
    "examples/siamese": ("convert_mnist_siamese_data",),
    "examples/cifar10": ("convert_cifar_data",),
    "examples/cpp_classification": ("classification",),
}
# Caffe's scripts put its own, unbuilt package first on the import path. The first thing that it imports is pycaffe,
# and Python prefers a folder of that name to pycaffe.py, so no file of Caffe's has to change.
HANDOVER = f"""{MARK} It makes `import caffe` give isobrew's package in place of this one.
import importlib.machinery
import importlib.util
import os
import sys

import isobrew

spec = importlib.machinery.PathFinder.find_spec("caffe", [os.path.dirname(isobrew.__path__[0])])
del sys.modules["caffe.pycaffe"]
sys.modules["caffe"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["caffe"])
importlib.import_module("caffe.pycaffe")
"""


def _launcher(program: str) -> str:
    """With -P, as in an installed program, the working folder is not on the import path."""
    as_caffe = ["-c", 'from isobrew.cli import main; main(prog_name="caffe")']
    words = [sys.executable, "-P", *(as_caffe if program == "caffe" else ["-m", "isobrew", program])]
    return f'#!/bin/sh\n{MARK}\nexec {shlex.join(words)} "$@"\n'


def _is_foreign(path: Path) -> bool:
    return path.is_symlink() or (path.exists() and MARK.encode() not in path.read_bytes()[:100])


@click.command("link_tools")
@click.argument("root", metavar="[CAFFE_ROOT]", default=".", type=click.Path(True, False, path_type=Path))
def command(root: Path) -> None:
    """Let scripts that call ./build/tools/caffe run unchanged.

    Writes launchers under CAFFE_ROOT/build, by default in the working folder. It replaces only its own files.
    """
    launchers = {
        root / "build" / folder / f"{program}{suffix}": _launcher(program)
        for folder, programs in PROGRAMS.items()
        for program in programs
        for suffix in ("", ".bin")
    }
    package = root / "python" / "caffe"
    handover = {package / "pycaffe" / "__init__.py": HANDOVER} if (package / "pycaffe.py").is_file() else {}
    files = launchers | handover
    if foreign := next(filter(_is_foreign, files), None):
        raise Error(f"{foreign} exists already, and is not isobrew's: move it, or its whole build, away first")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(text.encode(errors="surrogateescape"))
    for path in launchers:
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it
    click.echo(f"Wrote {len(launchers)} launchers under {root / 'build'}")
    for path in handover:
        click.echo(f"Wrote {path}, so that `import caffe` from that folder gives isobrew's")
