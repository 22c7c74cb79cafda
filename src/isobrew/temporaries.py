"""Temporary files and folders that no kill leaves for ever: whoever next makes one in a folder removes the abandoned.

A writer holds NAME.lock for as long as NAME.tmp may exist, and the system lets go of it however the writer ends.
"""

import os
import re
import shutil
import socket
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

NAME = re.compile(r"(\.isobrew-[0-9a-f]{16})\.(?:tmp|lock)")
# Where a lock proves nothing, age decides: some file systems have no locks, or keep each host's to itself.
ABANDONED_SECONDS = 24 * 3600


@contextmanager
def temporary_path(folder: str) -> Iterator[str]:
    """An unused path in a folder. Whatever lies there at the end is removed. Raises OSError."""
    _remove_abandoned(folder)
    lock, owner = None, os.getpid()
    while lock is None:
        lock = _new_lock(stem := _new_stem(folder))
    try:
        yield f"{stem}.tmp"
    finally:
        if os.getpid() == owner:  # not in a forked child
            _remove(f"{stem}.tmp")
            lock.close()
            _remove(f"{stem}.lock")


@contextmanager
def temporary_folder(parent: str | None = None) -> Iterator[str]:
    """A folder that only its owner can enter, by default in the system's temporary folder."""
    with temporary_path(os.path.abspath(parent or tempfile.gettempdir())) as path:
        os.mkdir(path, 0o700)
        yield path


def detached_folder(parent: str) -> str:
    """A private folder that may outlive this process. It counts as abandoned after a day without a change."""
    _remove_abandoned(parent)
    os.mkdir(path := f"{_new_stem(parent)}.tmp", 0o700)
    return path


def _host_prefix() -> str:
    return f".isobrew-{zlib.crc32(os.fsencode(socket.gethostname())) >> 8:06x}"


def _new_stem(folder: str) -> str:
    # Not tempfile, which on Windows answers a refusal by trying two billion other names.
    return os.path.join(folder, _host_prefix() + os.urandom(5).hex())


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)
    shutil.rmtree(path, ignore_errors=True)


def _remove_abandoned(folder: str) -> None:
    try:
        names = os.listdir(folder)
    except OSError:  # writing there may yet work, or will say why not
        return
    for name in {match[1] for match in map(NAME.fullmatch, names) if match}:
        stem = os.path.join(folder, name)
        with suppress(OSError), _unless_held(f"{stem}.lock") as was_free:
            if (was_free and name.startswith(_host_prefix())) or time.time() - _last_change(stem) > ABANDONED_SECONDS:
                _remove(f"{stem}.tmp")
                _remove(f"{stem}.lock")


def _last_change(stem: str) -> float:
    paths = [f"{stem}.lock", f"{stem}.tmp"]
    with suppress(OSError):
        paths += [os.path.join(paths[1], name) for name in os.listdir(paths[1])]
    return max((os.lstat(path).st_mtime for path in paths if os.path.lexists(path)), default=time.time())


if sys.platform == "win32":  # where no process can remove a file that Python has open

    def _new_lock(stem: str) -> BinaryIO | None:
        return open(f"{stem}.lock", "xb")

    @contextmanager
    def _unless_held(path: str) -> Iterator[bool]:
        if exists := os.path.exists(path):
            os.remove(path)
        yield exists

else:
    import fcntl

    def _new_lock(stem: str) -> BinaryIO | None:
        """None if another process took the new file for an abandoned one before it was locked."""
        lock = open(f"{stem}.lock", "xb")  # noqa: SIM115
        with suppress(OSError):  # a file system without locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        if os.path.exists(lock.name):
            return lock
        lock.close()
        return None

    @contextmanager
    def _unless_held(path: str) -> Iterator[bool]:
        """Raises OSError if a writer may hold the lock. Gives False if there is none to try."""
        if not os.path.lexists(path):
            yield False
            return
        with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "wb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise
            except OSError:  # a file system without locks
                yield False
            else:
                yield True
