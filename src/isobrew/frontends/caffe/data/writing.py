"""New LMDB and LevelDB databases."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from isobrew.errors import Error
from isobrew.temporaries import temporary_path

from .databases import Lmdb, import_plyvel

MAX_KEY_SIZE = 511  # LMDB's limit
BATCH_BYTES = 64 << 20
Put = Callable[[bytes, bytes], None]


class _Lmdb:
    def __init__(self, folder: str) -> None:
        import lmdb

        self.errors, self._full = (lmdb.Error,), lmdb.MapFullError
        self._file = os.path.join(folder, Lmdb.landmark)
        self.database = lmdb.open(folder, create=False)  # on Windows its own mkdir fails on a path beyond ASCII

    def write(self, records: list[tuple[bytes, bytes]]) -> None:
        """The map grows as needed, since some systems allocate all of it on disk."""
        while True:
            try:
                with self.database.begin(write=True) as transaction:
                    transaction.cursor().putmulti(records)
                return
            except self._full:
                self.database.set_mapsize(2 * self.database.info()["map_size"])

    def close(self) -> None:
        """On Windows the file has the size of the whole map, up to twice that of the records."""
        used = (self.database.info()["last_pgno"] + 1) * self.database.stat()["psize"]
        self.database.close()
        if os.path.getsize(self._file) > used:
            os.truncate(self._file, used)


class _LevelDb:
    def __init__(self, folder: str) -> None:
        plyvel = import_plyvel()
        self.errors: Any = (plyvel.Error,)
        self.database = plyvel.DB(folder, create_if_missing=True)

    def write(self, records: list[tuple[bytes, bytes]]) -> None:
        with self.database.write_batch(sync=True) as batch:
            for key, value in records:
                batch.put(key, value)

    def close(self) -> None:
        self.database.close()


@contextmanager
def new_database(folder: str, backend: str) -> Iterator[Put]:
    """Gives `put(key, value)`. The folder appears only once the database is complete."""
    target = os.path.abspath(folder)
    if os.path.lexists(target):
        raise Error(f"{folder} already exists: remove it, or choose another name")
    records: list[tuple[bytes, bytes]] = []
    size = 0

    def put(key: bytes, value: bytes) -> None:
        nonlocal size
        records.append((key[:MAX_KEY_SIZE], value))
        if (size := size + len(value)) > BATCH_BYTES:
            writer.write(records)
            records.clear()
            size = 0

    with ExitStack() as stack:
        try:
            os.mkdir(temporary := stack.enter_context(temporary_path(os.path.dirname(target))))
        except OSError as error:
            raise Error(f"{folder}: cannot make the folder: {error.strerror}") from None
        writer = (_Lmdb if backend == "LMDB" else _LevelDb)(temporary)
        try:
            yield put
            writer.write(records)
        except writer.errors as error:
            raise Error(f"{folder}: cannot write the database: {error}") from None
        finally:
            writer.close()
        os.rename(temporary, target)
