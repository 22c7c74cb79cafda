"""Runs a user's script with a door installed."""

import os
import runpy
import sys
from collections.abc import Callable
from typing import Any

from .errors import Error

USAGE = """usage: python -m {door} SCRIPT [ARGS...]
       python -m {door} -m MODULE [ARGS...]

Runs it as Python would, but {effect}."""


class _ScriptFolder(str):
    """The first entry of sys.path. A process that multiprocessing spawns unpickles that list before it imports the
    script again, which is the one chance to install the door there."""

    install: Callable[[], None]

    def __reduce__(self) -> tuple[Any, ...]:
        return _installed, (str(self), self.install)


def _installed(folder: str, install: Callable[[], None]) -> _ScriptFolder:
    install()
    entry = _ScriptFolder(folder)
    entry.install = install
    return entry


def run_script(door: str, install: Callable[[], None], effect: str) -> None:
    """The command `python -m door`."""
    arguments, usage = sys.argv[1:], USAGE.format(door=door, effect=effect)
    if arguments[:1] in (["-h"], ["--help"]):
        print(usage)
        return
    is_module = arguments[:1] == ["-m"]
    sys.argv[:] = arguments[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        print(usage, file=sys.stderr)
        sys.exit(2)
    if not is_module and not os.path.exists(sys.argv[0]):
        sys.exit(f"Error: {sys.argv[0]}: no such file")
    folder = os.getcwd() if is_module else os.path.dirname(os.path.realpath(sys.argv[0]))
    sys.path[: not sys.flags.safe_path] = [folder]  # in place of the working folder, which -m put there
    try:
        entry = _installed(folder, install)
    except Error as error:
        sys.exit(f"Error: {error}")
    sys.path[sys.path.index(folder)] = entry
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        # As under Python itself, `__file__` is absolute: scripts join its folder to their models' names.
        runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
