"""LMDB and LevelDB databases, read by position in the order of their keys."""

import array
import bisect
import os
import shutil
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from multiprocessing.util import Finalize
from typing import Any

from isobrew.errors import Error, InputError
from isobrew.extras import needs
from isobrew.frontends.caffe.worker import WORKER
from isobrew.locks import ProcessLock
from isobrew.temporaries import temporary_folder

from .lmdb_file import DamageError, LmdbFile

MARK_EVERY = 32


class Database:
    """Both kinds find a record only by its key, so every 32nd key is noted as far as anyone has read."""

    landmark: str  # a file that every such database has
    length: int | None = None  # LevelDB knows only once it has been read to its end
    errors: tuple[type[Exception], ...]

    def __init__(self, folder: str) -> None:
        self._marks: list[bytes] = []
        self._marks_are_complete = False
        self._indexed: int | None = None
        self._lock = ProcessLock()

    def scan(self, key: bytes, values: bool) -> Iterator[Any]:
        """The keys, or (key, value) pairs, from that key on."""
        raise NotImplementedError

    def index(self) -> int:
        """Notes where every record lies, and returns their number."""
        raise NotImplementedError

    def fetch(self, positions: Sequence[int]) -> list[tuple[bytes, bytes]]:
        """The records at those positions, by the index."""
        raise NotImplementedError

    def has_changed(self) -> bool:
        """Whether someone has written to it since it was opened."""
        return False

    def read(self, start: int, count: int) -> list[tuple[bytes, bytes]]:
        """The records at those positions, starting again after the last."""
        records: list[tuple[bytes, bytes]] = []
        try:
            while len(records) < count:
                before = len(records)
                records += islice(self.scan(self._key_at(start + before), True), count - before)
                if len(records) == before:
                    raise InputError("the database has changed since it was opened")
        except self.errors as error:
            raise InputError(f"the database is damaged at or after record {start + len(records)}: {error}") from None
        return records

    def count(self) -> int:
        """The number of records. The first call goes through the whole database."""
        if self._indexed is None:
            self._lock.run(self._index_once)
        if not self._indexed:
            raise InputError("the database is empty")
        return self._indexed

    def read_at(self, positions: Sequence[int]) -> list[tuple[bytes, bytes]]:
        """The records at any positions below `count()`."""
        self.count()
        try:
            return self.fetch(positions)
        except self.errors as error:
            raise InputError(f"the database is damaged: {error}") from None

    def _index_once(self) -> None:
        try:
            self._indexed = self.index() if self._indexed is None else self._indexed
        except self.errors as error:
            raise InputError(f"the database is damaged: {error}") from None

    def _key_at(self, position: int) -> bytes:
        self._lock.run(self._mark_up_to, position % self.length if self.length else position)
        if self.length == 0:
            raise InputError("the database is empty")
        mark, rest = divmod(position % self.length if self.length else position, MARK_EVERY)
        return next(islice(self.scan(self._marks[mark], False), rest, None), self._marks[mark])

    def _mark_up_to(self, position: int) -> None:
        """Notes keys until one lies beyond that position, or the database ends."""
        if self._marks_are_complete or position < (len(self._marks) - 1) * MARK_EVERY:
            return
        at = max(len(self._marks) - 1, 0) * MARK_EVERY
        keys = self.scan(self._marks[-1] if self._marks else b"", False)
        while run := list(islice(keys, MARK_EVERY)):
            if at == len(self._marks) * MARK_EVERY:
                self._marks.append(run[0])
            if at > position:
                return
            at += len(run)
        self.length, self._marks_are_complete = at, True


class Lmdb(Database):
    landmark = "data.mdb"

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.errors = (DamageError, OSError)
        try:
            self._file = LmdbFile(os.path.join(folder, self.landmark))
        except self.errors as error:
            raise InputError(f"cannot open the LMDB: {error}") from None
        self.length = self._file.length

    def scan(self, key: bytes, values: bool) -> Iterator[Any]:
        return self._file.scan(key, values)

    def index(self) -> int:
        self._leaves, self._starts = array.array("q"), array.array("q", [0])
        for leaf, size in self._file.leaf_sizes():
            self._leaves.append(leaf)
            self._starts.append(self._starts[-1] + size)
        if self._starts[-1] != self.length:
            raise DamageError(f"its pages hold {self._starts[-1]} records, but its header says {self.length}")
        return self._starts[-1]

    def fetch(self, positions: Sequence[int]) -> list[tuple[bytes, bytes]]:
        found = ((bisect.bisect(self._starts, position) - 1, position) for position in positions)
        return self._file.records_in((self._leaves[k], position - self._starts[k]) for k, position in found)

    def has_changed(self) -> bool:
        return self._file.has_changed()


def import_plyvel() -> Any:
    try:
        import plyvel
    except ImportError:
        raise Error(needs("LevelDB", "leveldb")) from None
    return plyvel


class LevelDb(Database):
    landmark = "CURRENT"

    def __init__(self, folder: str) -> None:
        plyvel = import_plyvel()
        super().__init__(folder)
        self.errors = (plyvel.Error,)
        if WORKER.count > 1:
            folder = self._stand_in(folder)
        try:
            self._database = plyvel.DB(folder, max_open_files=100)
        except plyvel.Error as error:
            need = "which must be writable and not open in another program"
            raise InputError(f"cannot open the LevelDB, {need}: {os.fsdecode(error.args[0])}") from None

    def _stand_in(self, folder: str) -> str:
        """LevelDB locks a folder and writes to it, so each worker opens its own, with links to the tables.

        Tables never change once written, and the other files are small.
        """
        own = (stack := ExitStack()).enter_context(temporary_folder())
        # Unlike weakref's, this also runs at the end of a process that multiprocessing started.
        Finalize(self, stack.close, exitpriority=0)
        try:
            for entry in os.scandir(folder):
                if entry.is_file():
                    copy = os.symlink if entry.name.endswith((".ldb", ".sst")) else shutil.copyfile
                    copy(entry.path, os.path.join(own, entry.name))
        except OSError as error:
            raise InputError(f"cannot make this worker's stand-in for the LevelDB: {error}") from None
        return own

    def scan(self, key: bytes, values: bool) -> Iterator[Any]:
        with self._database.iterator(start=key, include_value=values, verify_checksums=True) as iterator:
            yield from iterator

    def index(self) -> int:
        self._keys, self._starts = bytearray(), array.array("q", [0])  # a third the size of a list of keys
        for key in self.scan(b"", False):
            self._keys += key
            self._starts.append(len(self._keys))
        return len(self._starts) - 1

    def fetch(self, positions: Sequence[int]) -> list[tuple[bytes, bytes]]:
        keys = (bytes(self._keys[self._starts[k] : self._starts[k + 1]]) for k in positions)
        return [(key, self._database.get(key, verify_checksums=True)) for key in keys]


BACKENDS: dict[str, type[Database]] = {"LMDB": Lmdb, "LEVELDB": LevelDb}
# A process cannot open a LevelDB twice. The inode tells a database from one made anew in its place.
_OPEN: weakref.WeakValueDictionary[tuple[str, int], Database] = weakref.WeakValueDictionary()
_OPENING = ProcessLock()


def open_database(folder: str, backend: str) -> Database:
    """The database, shared with whoever else has it open, and closed when the last of them is collected."""
    if not os.path.isdir(folder):
        raise InputError("the source must be the database's folder" if os.path.exists(folder) else "no such folder")
    found = [name for name, kind in BACKENDS.items() if os.path.isfile(os.path.join(folder, kind.landmark))]
    if backend not in found:
        advice = f"set backend: {found[0]}" if found else f'it has no file "{BACKENDS[backend].landmark}"'
        raise InputError(f"the folder is no {backend} database: {advice}")
    landmark = os.path.realpath(os.path.join(folder, BACKENDS[backend].landmark))
    with _OPENING.own():
        database = _OPEN.get((landmark, os.stat(landmark).st_ino))
        if not database or database.has_changed():
            database = BACKENDS[backend](os.path.abspath(folder))
        _OPEN[landmark, os.stat(landmark).st_ino] = database  # asked again, since opening a LevelDB replaces it
    return database
