"""Rows of datasets in a list of HDF5 files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from isobrew.errors import Error, InputError
from isobrew.frontends.caffe.formats.hdf5 import read_array
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.locks import ProcessLock

from .lists import read_lines
from .source import Batch, RandomStream, spans

CACHE_BYTES = 64 << 20  # for files other than the two used last


class Hdf5Source:
    """Gives each file's rows before the next file's. Shuffling reorders the files, and each one's rows, every epoch."""

    def __init__(
        self, listing: str, names: Sequence[str], batch_size: int, shuffle: bool, stream: RandomStream
    ) -> None:
        self._names, self._batch_size, self._shuffle = names, batch_size, shuffle
        self._file_order, self._row_order = stream.permutations("files"), stream.permutations("rows")
        self._folder = os.getcwd()
        self._files: list[str] = []
        self._row_shapes: list[Shape] = []
        self._loaded: dict[int, list[Array]] = {}
        self._lock = ProcessLock()
        lengths = []
        for number, line in read_lines(listing):
            # Caffe splits the list at any white space.
            for path in line.split() if all(map(os.path.isfile, line.split())) else [line]:
                if not os.path.isfile(path):
                    raise InputError(f'{listing}, line {number}: there is no file "{path}"')
                with self._datasets(path) as datasets:
                    lengths.append(len(datasets[0]))
                self._files.append(path)
        self._lengths = np.array(lengths)
        self._length = sum(lengths)
        if not self._length:
            raise InputError(f"{listing}: its files hold no rows")

    def shapes(self) -> list[Shape]:
        return [(self._batch_size, *shape) for shape in self._row_shapes]

    def batch(self, index: int) -> Batch:
        pieces = [
            piece
            for span in spans(index * self._batch_size, self._batch_size, self._length)
            for piece in self._pieces(*span)
        ]
        parts = [[array[rows] for array in self._lock.run(self._load, file)] for file, rows in pieces]

        def describe(row: int) -> str:
            return [f"row {at} of {self._files[file]}" for file, rows in pieces for at in rows][row]

        return Batch(parts[0] if len(parts) == 1 else [np.concatenate(p) for p in zip(*parts, strict=True)], describe)

    def _pieces(self, epoch: int, first: int, stop: int) -> Iterator[tuple[int, Array]]:
        """The files, and their rows, at those positions of an epoch."""
        count = len(self._files)
        order = self._file_order(epoch, count) if self._shuffle else np.arange(count)
        ends = np.cumsum(self._lengths[order])
        while first < stop:
            place = np.searchsorted(ends, first, side="right")
            file, end = int(order[place]), int(ends[place])
            length = int(self._lengths[file])
            rows = np.arange(first, min(stop, end)) - (end - length)
            yield file, self._row_order(epoch * count + file, length)[rows] if self._shuffle else rows
            first = end

    def _load(self, file: int) -> list[Array]:
        arrays = self._loaded.pop(file, None)
        if arrays is None:
            while len(self._loaded) > 1 and sum(a.nbytes for f in self._loaded.values() for a in f) > CACHE_BYTES:
                del self._loaded[next(iter(self._loaded))]
            with self._datasets(self._files[file]) as datasets:
                arrays = [read_array(dataset).data for dataset in datasets]
            if len(arrays[0]) != self._lengths[file]:
                raise InputError(f"{self._files[file]}: the file has changed since the net was built")
        self._loaded[file] = arrays
        return arrays

    @contextmanager
    def _datasets(self, path: str) -> Iterator[list[Any]]:
        import h5py

        try:
            with h5py.File(os.path.join(self._folder, path), "r") as file:
                datasets = [file.get(name) for name in self._names]
                for name, dataset in zip(self._names, datasets, strict=True):
                    if not isinstance(dataset, h5py.Dataset):
                        raise InputError(f'{path}: it has no dataset "{name}"; it holds: {", ".join(file)}')
                self._check(path, datasets)
                yield datasets
        except Error:
            raise
        except (OSError, RuntimeError) as error:
            raise InputError(f"{path}: cannot read it as an HDF5 file: {error}") from None

    def _check(self, path: str, datasets: list[Any]) -> None:
        for name, dataset in zip(self._names, datasets, strict=True):
            if dataset.dtype.kind not in "biuf" or not dataset.shape:
                raise InputError(f'{path}: "{name}" must hold rows of numbers, not {dataset.dtype} in {dataset.shape}')
            if len(dataset) != len(datasets[0]):
                raise InputError(f'{path}: "{name}" has {len(dataset)} rows, "{self._names[0]}" {len(datasets[0])}')
        self._row_shapes = self._row_shapes or [dataset.shape[1:] for dataset in datasets]
        for name, dataset, shape in zip(self._names, datasets, self._row_shapes, strict=True):
            if dataset.shape[1:] != shape:
                raise InputError(f'{path}: rows of "{name}" are {dataset.shape[1:]}, but {shape} in the first file')
