"""The distance from each row of one matrix to each row of another."""

from isobrew.ir import primitives
from isobrew.ir.primitives import matmul
from isobrew.ir.reduction import sum_of, total
from isobrew.ir.scalar import sign
from isobrew.ir.tensor import Tensor


def _pairs(x: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    shape = (x.shape[0], *centres.shape)
    return x.arranged(shape, [0, None, 1]), centres.broadcast(shape)


def distances(x: Tensor, centres: Tensor, order: int) -> Tensor:
    """sum(|x - centre|^order), for order 1 or 2. As a matrix product, the second would cancel for near rows."""
    return sum_of(lambda x, c: abs(x - c) if order == 1 else (x - c) * (x - c), *_pairs(x, centres), axes=[2]).at(2, 0)


def distance_gradient(x: Tensor, centres: Tensor, order: int, dy: Tensor) -> Tensor:
    """That of x. For that of the centres, swap the two and transpose dy."""
    if order == 1:
        pairs = _pairs(x, centres)
        return sum_of(lambda x, c, dy: dy * sign(x - c), *pairs, dy.broadcast(pairs[0].shape, 0), axes=[1]).at(1, 0)
    return primitives.map(lambda x, whole, pulled: 2 * (x * whole - pulled), x, total(dy, [1]), matmul(dy, centres))
