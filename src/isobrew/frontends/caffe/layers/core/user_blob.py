"""A blob as scripts and Python layers see it. They may set any attribute on it, which the engine's could not bear."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from isobrew.frontends.caffe.blob import Blob
from isobrew.ir.types import Array


class Extents(tuple[int, ...]):
    """A copy of a shape. It is a tuple, yet a script for Caffe may set its items and pass it to `reshape`."""

    def __init__(self, extents: Iterable[int]) -> None:
        self._items = list(super().__iter__())

    def __setitem__(self, index: int, extent: int) -> None:
        self._items[index] = extent

    def append(self, extent: int) -> None:
        self._items.append(extent)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __iter__(self) -> Iterator[int]:
        return iter(self._items)

    def __eq__(self, other: object) -> bool:
        return tuple(self) == other

    def __ne__(self, other: object) -> bool:
        return tuple(self) != other

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __add__(self, other: Any) -> Any:
        return tuple(self) + (tuple(other) if isinstance(other, tuple) else other)

    def __radd__(self, other: Any) -> Any:
        return other + tuple(self)

    def __repr__(self) -> str:
        return repr(tuple(self))


class UserBlob:
    """An array and its gradient. `data` and `diff` are live: writes reach the next pass, which overwrites them."""

    def __init__(self, blob: Blob) -> None:
        self._isobrew_blob = blob

    @property
    def data(self) -> Array:
        return self._isobrew_blob.data

    @property
    def diff(self) -> Array:
        return self._isobrew_blob.diff

    @property
    def shape(self) -> Extents:
        return Extents(self._isobrew_blob.shape)

    @property
    def count(self) -> int:
        return self._isobrew_blob.count

    @property
    def num(self) -> int:
        return self._isobrew_blob.num

    @property
    def channels(self) -> int:
        return self._isobrew_blob.channels

    @property
    def height(self) -> int:
        return self._isobrew_blob.height

    @property
    def width(self) -> int:
        return self._isobrew_blob.width

    def reshape(self, *shape: int) -> None:
        """Changes the shape. The contents stay, in row-major order, as far as they reach."""
        self._isobrew_blob.reshape(*shape)

    @property
    def _gpu_data_ptr(self) -> int:
        return self._isobrew_blob.cuda_address(self._isobrew_blob.storage)

    @property
    def _gpu_diff_ptr(self) -> int:
        return self._isobrew_blob.cuda_address(self._isobrew_blob.diff_storage)

    def __repr__(self) -> str:
        return repr(self._isobrew_blob)


class BlobList(list[UserBlob]):
    """It has no subclass, since scripts ask `type(net.params[name]) is caffe._caffe.BlobVec` and skip the rest."""

    _isobrew_assign: Callable[[int, UserBlob, UserBlob], None] | None = None  # in place of replacing an item

    def __setitem__(self, index: Any, given: Any) -> None:
        if self._isobrew_assign:
            self._isobrew_assign(index, self[index], given)
        else:
            super().__setitem__(index, given)

    def add_blob(self, *dims: int) -> None:
        """Adds a parameter of that shape, filled with zeros."""
        self.append(UserBlob(Blob(dims, is_parameter=True)))
