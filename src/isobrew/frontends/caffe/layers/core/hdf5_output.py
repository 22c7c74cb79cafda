"""The HDF5Output layer."""

import os

import numpy as np

from isobrew.errors import Error, InputError, require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import HostLayer
from isobrew.frontends.caffe.layers.registry import register

DATASETS = "data", "label"


@register("HDF5Output")
class Hdf5Output(HostLayer):
    """Appends its bottoms to the 4-D datasets "data" and "label". The first pass replaces the file."""

    bottom_count, top_count = (2, 2), (0, 0)

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        self._name = self.spec.hdf5_output_param.file_name
        require(self._name, "hdf5_output_param needs a file_name")
        self._path, self._rows = os.path.abspath(self._name), 0
        self._row_shapes: list[tuple[int, ...]] = []
        require(os.access(os.path.dirname(self._path), os.W_OK), f"{self._name}: its folder is missing or read-only")

    def forward(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        import h5py

        arrays = [blob.storage.peek((*blob.shape, 1, 1, 1, 1)[: max(len(blob.shape), 4)]) for blob in bottoms]
        if len(arrays[0]) != len(arrays[1]):
            raise InputError(f"its bottoms must have as many rows, not {len(arrays[0])} and {len(arrays[1])}")
        shapes = [array.shape[1:] for array in arrays]
        if self._rows and shapes != self._row_shapes:
            raise InputError(f"rows of shapes {shapes} cannot follow those of {self._row_shapes} in {self._name}")
        try:
            # Closed after each pass, so the file is complete whenever the script looks at it or stops.
            with h5py.File(self._path, "r+" if self._rows else "w") as file:
                for name, array in zip(DATASETS, arrays, strict=True):
                    if not self._rows:
                        room = (None, *array.shape[1:])
                        file.create_dataset(name, array.shape, np.float32, maxshape=room, track_times=False)
                    file[name].resize(self._rows + len(array), axis=0)
                    file[name][self._rows :] = array
        except (OSError, KeyError, RuntimeError) as error:
            raise Error(f"{self._name}: cannot write the file: {error}") from None
        self._rows += len(arrays[0])
        self._row_shapes = shapes
