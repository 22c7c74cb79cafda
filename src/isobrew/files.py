"""Reading and writing whole files, with errors that name the path."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import BinaryIO, TypeAlias, TypeVar

import numpy as np

from .errors import Error, ModelError, explaining_memory
from .limits import MAX_FILE_BYTES, require_memory, within
from .temporaries import temporary_path

StrPath: TypeAlias = str | os.PathLike[str]
Content = TypeVar("Content", bound=bytes | memoryview)


@contextmanager
def open_model_file(path: StrPath) -> Iterator[BufferedReader]:
    """Open a definition, weights file or snapshot for reading."""
    name = os.fspath(path)
    if "\0" in name:
        raise ModelError(f"{name!r}: a file's name cannot hold a null character")
    if os.path.isdir(name):
        raise ModelError(f"{name}: this is a folder, not a file")
    try:
        with open(name, "rb") as file:
            yield file
    except FileNotFoundError:
        raise ModelError(f"{name}: no such file") from None
    except OSError as error:
        raise ModelError(f"{name}: cannot read the file: {error.strerror or error}") from None


def read_bytes(path: StrPath, limit: int = MAX_FILE_BYTES) -> bytes:
    return _read(path, limit, lambda file, size: file.read(size))


def read_view(path: StrPath) -> bytes | memoryview:
    """For large files. NumPy's memory comes in huge pages, which fill in a third of the time."""

    def into_array(file: BufferedReader, size: int) -> memoryview:
        view = np.empty(size, np.uint8).data
        return view[: file.readinto(view)].toreadonly()

    return _read(path, MAX_FILE_BYTES, into_array)


def _read(path: StrPath, limit: int, read: Callable[[BufferedReader, int], Content]) -> Content | bytes:
    with open_model_file(path) as file, explaining_memory():
        size = os.fstat(file.fileno()).st_size
        within(size, limit, f"{os.fspath(path)}: the file's size in bytes")
        require_memory(size)
        first, rest = read(file, size), []
        while piece := file.read(2**16):  # a pipe has no size, and may have no end
            rest.append(piece)
            within(size := size + len(piece), limit, f"{os.fspath(path)}: the number of bytes so far")
        return b"".join([first, *rest]) if rest else first


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only once it is complete and on disk."""
    target = os.path.realpath(path)  # write through a symbolic link, as open() does
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # A rename would destroy a pipe or a device such as /dev/null.
            with open(path, "wb") as file:
                yield file
            return
        with temporary_path(os.path.dirname(target)) as temporary:
            with open(temporary, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, target)
    except OSError as error:
        raise Error(f"{os.fspath(path)}: cannot write the file: {error.strerror or error}") from error
