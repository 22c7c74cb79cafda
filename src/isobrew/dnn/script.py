"""Runs a user's script with the door installed."""

import os
import runpy
import sys
from typing import Any

from isobrew.errors import Error

from .patching import install

USAGE = """usage: python -m isobrew.dnn SCRIPT [ARGS...]
       python -m isobrew.dnn -m MODULE [ARGS...]

Runs it as Python would, but cv2.dnn reads Caffe's files with isobrew."""


class _ScriptFolder(str):
    """The first entry of sys.path. A process that multiprocessing spawns unpickles that list before it imports the
    script again, which is the one chance to install the door there."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _install_in_child, (str(self),)


def _install_in_child(folder: str) -> _ScriptFolder:
    install()
    return _ScriptFolder(folder)


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    is_module = arguments[:1] == ["-m"]
    sys.argv[:] = arguments[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        print(USAGE, file=sys.stderr)
        sys.exit(2)
    if not is_module and not os.path.exists(sys.argv[0]):
        sys.exit(f"Error: {sys.argv[0]}: no such file")
    folder = os.getcwd() if is_module else os.path.dirname(os.path.realpath(sys.argv[0]))
    sys.path[: not sys.flags.safe_path] = [_ScriptFolder(folder)]  # in place of the working folder, which -m put there
    try:
        install()
    except Error as error:
        sys.exit(f"Error: {error}")
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
