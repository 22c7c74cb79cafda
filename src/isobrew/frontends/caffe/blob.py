"""Caffe's Blob."""

import math
import operator
from typing import Any, ClassVar

import numpy as np

from isobrew.errors import InputError
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.limits import MAX_AXES, MAX_ELEMENTS
from isobrew.runtime.storage import Storage


class Blob:
    """An array and its gradient. `data` and `diff` are live: writes reach the next pass, which overwrites them."""

    last_reshape: ClassVar[object] = object()  # while this stays the same object, no blob's shape needs looking at

    def __init__(
        self, shape: Shape = (), dtype: type[np.floating[Any]] = np.float32, is_parameter: bool = False
    ) -> None:
        self.storage, self.diff_storage = Storage(dtype, is_parameter), Storage(dtype)
        self._shape: Shape = ()
        self.reshape(*shape)

    @property
    def shape(self) -> Shape:
        return self._shape

    @shape.setter
    def shape(self, shape: Shape) -> None:
        if shape != self._shape:
            self._shape, Blob.last_reshape = shape, object()

    def reshape(self, *shape: int) -> None:
        """Changes the shape. The contents stay, in row-major order, as far as they reach."""
        new = tuple(map(operator.index, shape))
        if new == self._shape:
            return
        if len(new) > MAX_AXES or min(new, default=0) < 0 or math.prod(filter(None, new)) > MAX_ELEMENTS:
            raise InputError(
                f"a blob cannot have shape {new}: it takes up to {MAX_AXES} axes, none negative,"
                f" and {MAX_ELEMENTS} elements"
            )
        self.shape = new

    @property
    def data(self) -> Array:
        return self.storage.view(self.shape)

    @property
    def diff(self) -> Array:
        return self.diff_storage.view(self.shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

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
