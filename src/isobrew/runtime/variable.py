"""An array whose shape may change from call to call."""

import math
import operator

import numpy as np

from isobrew.errors import InputError
from isobrew.ir.tensor import Shape
from isobrew.ir.types import FLOAT32, DType, Real
from isobrew.limits import MAX_AXES, MAX_ELEMENTS

from .storage import ChangeCount, Storage


def require_possible(shape: Shape) -> None:
    if len(shape) > MAX_AXES or min(shape, default=0) < 0 or math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise InputError(
            f"a blob cannot have shape {shape}: it takes up to {MAX_AXES} axes, none negative,"
            f" and {MAX_ELEMENTS} elements"
        )


class Variable:
    """A shape over a storage, which other variables may share under other shapes."""

    def __init__(
        self, shape: Shape = (), real: Real = np.float32, changes: ChangeCount | None = None, dtype: DType = FLOAT32
    ) -> None:
        """With `changes` it is a parameter."""
        self.storage = Storage(real, changes, dtype)
        self.shape: Shape = ()
        self.reshape(*shape)

    def reshape(self, *shape: int) -> None:
        """Changes the shape. The contents stay, in row-major order, as far as they reach."""
        new = tuple(map(operator.index, shape))
        if new == self.shape:
            return
        require_possible(new)
        self.shape = new
        self.storage.count_change()

    @property
    def count(self) -> int:
        return math.prod(self.shape)
