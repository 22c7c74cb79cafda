"""Finds an index that is out of range."""

from isobrew.ir import primitives
from isobrew.ir.primitives import as_index
from isobrew.ir.reduction import last_where
from isobrew.ir.scalar import Scalar
from isobrew.ir.tensor import Tensor


def bad_index(indices: Tensor, limit: int, ignored: int | None = None, every: int = 1) -> Tensor:
    """The row-major position of an element that, truncated, is neither in [0, limit) nor `ignored`; or else below 0.

    With `every`, the tensor is rows of that length, and only their first elements are indices.
    """

    def is_bad(x: Scalar, end: Scalar) -> Scalar:
        outside = (as_index(x) < 0) | (as_index(x) >= end)
        return outside if ignored is None else outside & ~as_index(x).equals(ignored)

    firsts = primitives.reshape(indices, (indices.size,)).view((indices.size // every,), [(0, every)])
    row = last_where(is_bad, firsts, primitives.integers((), (), limit), axis=0)
    return row if every == 1 else primitives.map(lambda row: row * every, row)
