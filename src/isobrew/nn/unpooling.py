"""The inverse of max pooling: each pixel among zeros, at the index that the pooling chose."""

from isobrew.ir import primitives
from isobrew.ir.primitives import coordinate, gather, merged
from isobrew.ir.scalar import Scalar, select, to_float
from isobrew.ir.tensor import Shape, Tensor

from .shapes import count

ERASER = 2.0**100  # adding this and taking it away again leaves 0 of any pixel's number


def _last_writers(places: Tensor, extent: int) -> Tensor:
    """For each of `extent` entries along axis 2, the last position at which `places` names it, or -1.

    The one scatter among the primitives adds, in order. So each position first erases the entry, then adds itself.
    """

    def term(position: Scalar, turn: Scalar) -> Scalar:
        return select(turn.equals(0), ERASER, select(turn.equals(1), -ERASER, to_float(position + 1)))

    turns = (places.shape[2], 3)
    terms = merged(primitives.map(term, coordinate(turns, 0), coordinate(turns, 1)), 0, 2)
    thrice = merged(places.broadcast((*places.shape, 3), 0), 2, 2)
    return primitives.map(lambda n: n - 1, primitives.scatter_add(terms.broadcast(thrice.shape), 2, thrice, extent))


def unpool(x: Tensor, places: Tensor, size: Shape) -> Tensor:
    """`places` has shape (N, C, pixels). Of two pixels for one place, the last wins."""
    return gather(merged(x, 2, 2), 2, _last_writers(places, count(size))).split(2, *size)


def unpool_gradient(dy: Tensor, places: Tensor, size: Shape) -> Tensor:
    """For an x of that size."""
    return gather(merged(dy, 2, 2), 2, places).split(2, *size)
