"""Lets a trace depend on what a small variable holds, as it does on shapes."""

import hashlib

import numpy as np

from isobrew.ir.extent import fixed, is_symbolic
from isobrew.ir.size_ratios import LIMIT
from isobrew.ir.size_values import MAX_SIZE
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array

from .dynamic_axes import DynamicVariable
from .variable import Variable

WORD = 2**31  # no extent reaches it, but a slice's end may


class HostReading(DynamicVariable):
    """A variable's contents, spelled as a shape. So they are guarded as extents are, and become symbolic if they vary.

    A few whole numbers are spelled one by one, each as a sign and two words. Other contents are spelled as their
    digest, and a trace serves only those.
    """

    def __init__(self, source: Variable, expects_change: bool) -> None:
        self._source, self._expects_change = source, expects_change
        self.storage = source.storage
        self._read: tuple[int, Shape] | None = None
        self._array: Array = np.zeros(0)
        self._spelled: Shape = ()

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        source = self._source
        if self._read != (state := (source.storage.version, source.shape)):
            self._array = array = source.storage.copy(source.shape).astype(source.storage.dtype, copy=False)
            self._spelled, self._read = _spelled(array), state
            is_count = self._expects_change and array.size == 1 and array.dtype.kind == "i"
            self.varying = frozenset([len(self._spelled) - 1] if is_count else [])
        return self._spelled

    def contents(self, traced: Shape) -> Array:
        """From the shape as a trace sees it. An array of objects holds symbolic extents."""
        start = 2 + self._array.ndim
        is_digest, *_ = fixed(traced[:start])
        if is_digest:
            fixed(traced)
        if is_digest or not is_symbolic(*traced[start:]):
            return self._array
        found = np.empty(self._array.size, object)
        for k, (is_negative, high, low) in enumerate(zip(*[iter(traced[start:])] * 3, strict=True)):
            magnitude = int(high) * WORD + int(low) if high else low
            found[k] = -magnitude if is_negative else magnitude
        return found.reshape(self._array.shape)


def _spelled(array: Array) -> Shape:
    if array.size <= MAX_SIZE and (array.dtype.kind != "f" or _is_whole(array)):
        words = (word for n in map(int, array.flat) for word in (int(n < 0), *divmod(abs(n), WORD)))
        return (0, array.ndim, *array.shape, *words)
    digest = np.frombuffer(hashlib.blake2b(array.tobytes(), digest_size=16).digest(), np.uint32)
    return (1, array.ndim, *array.shape, *digest.tolist())


def _is_whole(array: Array) -> bool:
    is_negative_zero = (array == 0) & np.signbit(array)
    return bool(((np.abs(array.astype(np.float64)) <= LIMIT) & (array == np.trunc(array)) & ~is_negative_zero).all())
