"""Log lines in the form of glog's, which people's scripts parse."""

import contextlib
import datetime
import os
import sys
import tempfile
from dataclasses import dataclass

from isobrew.errors import Error

from .worker import WORKER


@dataclass
class Settings:
    level: int | None = None  # None leaves it to GLOG_minloglevel
    to_stderr: bool = True
    path: str | None = None  # a file that gets the lines


SETTINGS = Settings()


def _setting(name: str) -> str:
    return os.environ.get(f"GLOG_{name}", "").strip()


def configure(level: int | None = None, to_stderr: bool = True) -> None:
    """Lines also go to a new file in GLOG_log_dir. With neither that nor `to_stderr`, it is in the temporary folder."""
    folder = _setting("log_dir") or ("" if to_stderr else tempfile.gettempdir())
    if folder and not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise Error(f'the log cannot be written to the folder "{folder}" (log_dir)')
    name = f"caffe.INFO.{datetime.datetime.now():%Y%m%d-%H%M%S}.{os.getpid()}"
    SETTINGS.level, SETTINGS.to_stderr, SETTINGS.path = level, to_stderr, os.path.join(folder, name) if folder else None


def _least_level() -> int:
    if SETTINGS.level is not None:
        return SETTINGS.level
    given = _setting("minloglevel") or "0"
    try:
        return int(given)
    except ValueError:
        raise Error(f'GLOG_minloglevel must be a number from 0 to 3, not "{given}"') from None


def log(message: str, origin: str = "solver.cpp:0", on_any_worker: bool = False) -> None:
    """Writes a line of level 0. `origin` is where Caffe writes the same line, since some parsers look for it."""
    if _least_level() > 0 or (WORKER.rank and not on_any_worker):
        return
    line = f"I{datetime.datetime.now():%m%d %H:%M:%S.%f} {os.getpid():5} {origin}] {message}\n"
    # A closed terminal, or a `tee` that Ctrl-C has ended, must not cost the snapshot that the signal asked for.
    if SETTINGS.to_stderr:
        with contextlib.suppress(OSError):
            sys.stderr.write(line)
    if SETTINGS.path:
        with contextlib.suppress(OSError), open(SETTINGS.path, "ab") as file:
            file.write(line.encode(errors="backslashreplace"))
