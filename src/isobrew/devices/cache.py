"""Compiled kernels on disk. Any number of processes may share the folder, and a damaged entry is rebuilt."""

import contextlib
import hashlib
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from isobrew.errors import is_timeout

MAX_BYTES = 2**28
BLOCK = 4096  # bytes that a file may take beyond its contents
MAX_DRAFT_SECONDS = 600
_OWN_NAME = re.compile(r"[0-9a-f]{64}(?P<draft>\.[0-9a-f]{32})?")
_room: dict[Path, int] = {}  # the bytes that this process may write before it looks at a folder again


def cache_folder() -> Path:
    return Path(os.environ.get("ISOBREW_CACHE") or platformdirs.user_cache_path("isobrew")).expanduser()


def cached(description: str, build: Callable[[], bytes]) -> bytes:
    """The bytes that `build` gives, where `description` holds everything they depend on."""
    key = hashlib.sha256(description.encode()).digest()
    path = cache_folder() / key.hex()
    with _costing_only_time():
        entry = path.read_bytes()
        if entry[:32] == hashlib.sha256(key + entry[32:]).digest():
            with _costing_only_time():
                os.utime(path)
            return entry[32:]
    code = build()
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        with _costing_only_time():
            path.parent.mkdir(parents=True, exist_ok=True)
            _make_room(path.parent, len(code) + BLOCK)
            draft.write_bytes(hashlib.sha256(key + code).digest() + code)
            draft.replace(path)
    finally:
        with _costing_only_time():
            draft.unlink()
    return code


@contextlib.contextmanager
def _costing_only_time() -> Iterator[None]:
    """A cache may be read-only or full, and other processes may remove its entries."""
    try:
        yield
    except OSError as error:
        if is_timeout(error):
            raise


def _make_room(folder: Path, needed: int) -> None:
    """Removes the entries that have gone unused for longest. The folder may hold other files, which stay."""
    if _room.get(folder, 0) < needed:
        found, spare = [], max(MAX_BYTES // 16, needed)  # so that a process seldom lists the folder
        for entry in os.scandir(folder):
            if match := _OWN_NAME.fullmatch(entry.name):
                with _costing_only_time():
                    status = entry.stat()
                    if match["draft"] and status.st_mtime < time.time() - MAX_DRAFT_SECONDS:  # its writer was killed
                        os.remove(entry)
                    else:
                        found.append((status.st_mtime, status.st_size + BLOCK, entry.path))
        total = spare
        for _, size, path in sorted(found, reverse=True):
            if (total := total + size) > MAX_BYTES:
                with _costing_only_time():
                    os.remove(path)
        _room[folder] = spare
    _room[folder] -= needed
