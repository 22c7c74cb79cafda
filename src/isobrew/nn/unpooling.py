"""The inverse of max pooling: each pixel among zeros, at the index that the pooling chose."""

from isobrew.ir.primitives import gather, merged
from isobrew.ir.tensor import Shape, Tensor

from .scattering import last_writers
from .shapes import count


def unpool(x: Tensor, places: Tensor, size: Shape) -> Tensor:
    """`places` has shape (N, C, pixels). Of two pixels for one place, the last wins."""
    return gather(merged(x, 2, 2), 2, last_writers(places, 2, count(size))).split(2, *size)


def unpool_gradient(dy: Tensor, places: Tensor, size: Shape) -> Tensor:
    """For an x of that size."""
    return gather(merged(dy, 2, 2), 2, places).split(2, *size)
