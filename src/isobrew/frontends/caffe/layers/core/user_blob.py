"""A blob as scripts and Python layers see it. They may set any attribute on it, which the engine's could not bear."""

from typing import Any

from isobrew.frontends.caffe.blob import Blob
from isobrew.ir.types import Array


class Extents(list[int]):
    """A copy of a shape. Scripts change it and pass it to `reshape`, as with a list, and also take it for a tuple."""

    def __eq__(self, other: object) -> bool:
        return tuple(self) == tuple(other) if isinstance(other, list | tuple) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return tuple(self) != tuple(other) if isinstance(other, list | tuple) else NotImplemented

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Extents(found) if isinstance(index, slice) else found

    def __add__(self, other: Any) -> Any:
        return Extents([*self, *other]) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return other + tuple(self) if isinstance(other, tuple) else NotImplemented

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
    def add_blob(self, *dims: int) -> None:
        """Adds a parameter of that shape, filled with zeros."""
        self.append(UserBlob(Blob(dims, is_parameter=True)))
