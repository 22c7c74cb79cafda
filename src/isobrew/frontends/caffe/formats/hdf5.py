"""What weights files and snapshots in HDF5 have in common. h5py is slow to import, so that waits until it is used."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from isobrew.errors import Error, ModelError, explaining_memory
from isobrew.files import StrPath, atomic_write, open_model_file
from isobrew.identify import HDF5_SIGNATURE
from isobrew.ir.types import Array
from isobrew.limits import MAX_ELEMENTS, require_memory, within

from .blobs import StoredBlob


def is_hdf5(path: StrPath) -> bool:
    with open_model_file(path) as file:
        return file.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE


@contextmanager
def reading(path: StrPath) -> Iterator[Any]:
    """An open h5py.File. Damage can show at any access, so errors in the body are reported as damage too."""
    import h5py

    try:
        with h5py.File(path, "r") as file, explaining_memory():
            yield file
    except Error:
        raise
    except (AttributeError, OSError, KeyError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: the HDF5 file is truncated or corrupt: {error}") from None


@contextmanager
def writing(path: StrPath) -> Iterator[Any]:
    """A new h5py.File, built in memory because the HDF5 library cannot close a file cleanly after a failed write."""
    import h5py

    image = io.BytesIO()
    with h5py.File(image, "w", libver="earliest") as file:
        yield file
    with atomic_write(path) as output:
        output.write(image.getbuffer())


def read_dataset(dataset: Any) -> Array:
    """A small file can declare a dataset of any size, by leaving it unwritten."""
    within(dataset.size or 0, MAX_ELEMENTS, f"{dataset.file.filename}: the size of {dataset.name}")
    require_memory((dataset.size or 0) * dataset.dtype.itemsize)
    return np.asarray(dataset[()])


def read_array(dataset: Any) -> StoredBlob:
    return StoredBlob(np.asarray(read_dataset(dataset), np.float32))


def write_arrays(group: Any, arrays: Iterable[Array | None]) -> None:
    """Store each array under its index, leaving a gap for None."""
    for index, array in enumerate(arrays):
        if array is not None:
            group.create_dataset(str(index), data=np.asarray(array, np.float32), track_times=False)
