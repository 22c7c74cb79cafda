"""Log lines in the form of glog's, which people's scripts parse."""

import contextlib
import datetime
import os
import platform
import sys
import tempfile
from dataclasses import dataclass, field

from isobrew.errors import Error

from .worker import WORKER

TRUE, FALSE = {"1", "t", "true", "y", "yes"}, {"0", "f", "false", "n", "no"}  # as gflags reads them, in any case


@dataclass
class Settings:
    program: str = "caffe"  # names the file
    flags: dict[str, str] = field(default_factory=dict)  # from the command line, which overrides the GLOG_ variables
    level: int | None = None  # None leaves it to minloglevel
    to_stderr: bool = True
    path: str | None = None  # a file that gets the lines


SETTINGS = Settings()


def _setting(name: str) -> str:
    return SETTINGS.flags.get(name, os.environ.get(f"GLOG_{name}", "")).strip()


def _severity(name: str, default: int) -> int:
    given = _setting(name)
    try:
        return int(given or default)
    except ValueError:
        raise Error(f'GLOG_{name} must be a number from 0 to 3, not "{given}"') from None


def configure(level: int | None = None, to_stderr: bool = True) -> None:
    """Lines also go to a new file in log_dir. With neither that nor `to_stderr`, it is in the temporary folder."""
    only_stderr = to_stderr and _setting("logtostderr").lower() in TRUE
    # Caffe's programs turn alsologtostderr on before they read their flags, so its variable has no effect.
    to_stderr = to_stderr and SETTINGS.flags.get("alsologtostderr", "1") in TRUE
    folder = "" if only_stderr else _setting("log_dir") or ("" if to_stderr else tempfile.gettempdir())
    if folder and not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise Error(f'the log cannot be written to the folder "{folder}" (log_dir)')
    SETTINGS.level, SETTINGS.to_stderr = level, only_stderr or to_stderr or _severity("stderrthreshold", 2) <= 0
    SETTINGS.path = os.path.join(os.path.abspath(folder), _file_name()) if folder else None


def _file_name() -> str:
    user = os.environ.get("USERNAME" if os.name == "nt" else "USER") or "invalid-user"
    return f"{SETTINGS.program}.{platform.node()}.{user}.log.INFO.{datetime.datetime.now():%Y%m%d-%H%M%S}.{os.getpid()}"


def _begin_file(path: str) -> None:
    """Writes glog's heading, and points the link PROGRAM.INFO at the file."""
    with open(path, "x", encoding="utf-8", newline="\n") as file:
        file.write(f"Log file created at: {datetime.datetime.now():%Y/%m/%d %H:%M:%S}\n")
        file.write(f"Running on machine: {platform.node()}\n")
        file.write("Log line format: [IWEF]mmdd hh:mm:ss.uuuuuu threadid file:line] msg\n")
    link = os.path.join(os.path.dirname(path), f"{SETTINGS.program}.INFO")
    with contextlib.suppress(OSError):  # not every file system has links
        if os.path.islink(link):
            os.remove(link)
        os.symlink(os.path.basename(path), link)


def is_on(on_any_worker: bool = False) -> bool:
    level = _severity("minloglevel", 0) if SETTINGS.level is None else SETTINGS.level
    return level <= 0 and (on_any_worker or not WORKER.rank)


def log(message: str, origin: str = "solver.cpp:0", on_any_worker: bool = False) -> None:
    """Writes a line of level 0. `origin` is where Caffe writes the same line, since some parsers look for it."""
    if not is_on(on_any_worker):
        return
    line = f"{message}\n"
    if _setting("log_prefix").lower() not in FALSE:
        line = f"I{datetime.datetime.now():%m%d %H:%M:%S.%f} {os.getpid():5} {origin}] {line}"
    # A closed terminal, or a `tee` that Ctrl-C has ended, must not cost the snapshot that the signal asked for.
    if SETTINGS.to_stderr:
        with contextlib.suppress(OSError):
            sys.stderr.write(line)
    if SETTINGS.path:
        with contextlib.suppress(OSError):
            if not os.path.exists(SETTINGS.path):
                _begin_file(SETTINGS.path)
            with open(SETTINGS.path, "ab") as file:
                file.write(line.encode(errors="backslashreplace"))
