"""Caffe's Blob."""

import warnings
from collections.abc import Callable

import numpy as np

from isobrew.devices.base import Device
from isobrew.devices.memory import Buffer
from isobrew.errors import InputError
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array, Real
from isobrew.runtime.storage import ChangeCount, Storage
from isobrew.runtime.variable import Variable


class Blob(Variable):
    """An array and its gradient. `data` and `diff` are live: writes reach the next pass, which overwrites them."""

    device: Callable[[], Device]  # its net's

    def __init__(
        self,
        shape: Shape = (),
        real: Real = np.float32,
        is_parameter: bool = False,
        changes: ChangeCount | None = None,
    ) -> None:
        super().__init__(shape, real, (changes or ChangeCount()) if is_parameter else None)
        self.diff_storage = Storage(real)

    @property
    def data(self) -> Array:
        return self.storage.view(self.shape)

    @property
    def diff(self) -> Array:
        return self.diff_storage.view(self.shape)

    def cuda_address(self, storage: Storage) -> int:
        """Where the numbers lie on the GPU, in row-major order, for other CUDA code to read or write."""
        device = self.device()
        if not device.name.startswith("cuda"):
            raise AttributeError(f"a blob has a GPU address only under CUDA, and the device is {device.name}")
        if storage.is_leased:
            warnings.warn("writes to a blob's GPU address are lost while a NumPy view of it exists", stacklevel=3)
        storage.expect_updates()
        storage.send(device, storage.peek(self.shape))
        buffer = storage.place(device, self.shape).buffer
        assert isinstance(buffer, Buffer)
        return int(buffer.handle.data.ptr)

    def _legacy_extent(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise InputError(f"a blob of shape {self.shape} has no num, channels, height or width: use its shape")
        return (*self.shape, 1, 1, 1, 1)[axis]

    @property
    def num(self) -> int:
        return self._legacy_extent(0)

    @property
    def channels(self) -> int:
        return self._legacy_extent(1)

    @property
    def height(self) -> int:
        return self._legacy_extent(2)

    @property
    def width(self) -> int:
        return self._legacy_extent(3)

    def __repr__(self) -> str:
        return f"<Blob {self.shape}>"
