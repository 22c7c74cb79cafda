"""Running sums and products along an axis."""

from isobrew.ir import primitives
from isobrew.ir.extent import never_broadcast
from isobrew.ir.primitives import coordinate, gather, integers
from isobrew.ir.reduction import Combine
from isobrew.ir.scalar import Scalar, select
from isobrew.ir.tensor import Tensor, replaced
from isobrew.ir.types import INT32

RADIX_BITS = 4
RADIX = 2**RADIX_BITS  # blocks in one of the next level


def flipped(x: Tensor, axis: int) -> Tensor:
    steps = [(k, -1 if k == axis else 1) for k in range(x.ndim)]
    return x.view(x.shape, steps, replaced((0,) * x.ndim, axis, x.shape[axis] - 1))


def _before_blocks(combine: Combine, identity: float, x: Tensor, axis: int, span: int) -> Tensor:
    """For each block of `span` elements, the last elements of the earlier blocks in its group, combined in order."""
    blocks = x.shape[axis] if span == 1 else never_broadcast(-(-x.shape[axis] // span))
    shape, steps = (*replaced(x.shape, axis, blocks), RADIX - 1), [(k, span if k == axis else 1) for k in range(x.ndim)]
    origin = replaced((0,) * x.ndim, axis, (2 - RADIX) * span - 1)
    ends = primitives.window(x, shape, [*steps, (axis, span)], origin)

    def step(total: Scalar, end: Scalar, block: Scalar, distance: Scalar) -> list[Scalar]:
        return [select(distance <= (block & RADIX - 1), combine(total, end), total)]

    distances = integers(shape[-1:], [-1], RADIX - 1)
    return primitives.fold(step, [identity], ends, coordinate(shape, axis), distances, axes=1, dtype=x.dtype)[0]


def scan(combine: Combine, identity: float, x: Tensor, axis: int) -> Tensor:
    """y[i] = x[0] combined with all up to x[i].

    Level by level, each block of 1, 16, 256, ... running totals is combined with the total of the blocks before it in
    its group of 16. So y[i] depends on nothing after x[i], and a running sum of positive terms never falls.
    """
    shift = 0
    while x.size and x.shape[axis] > 2**shift:
        before = _before_blocks(combine, identity, x, axis, 2**shift)
        if shift:
            places = coordinate(replaced((1,) * x.ndim, axis, x.shape[axis]), axis)
            before = gather(
                before, axis, primitives.map(Scalar.__rshift__, places, integers((), (), shift), dtype=INT32)
            )
        x, shift = primitives.map(combine, before, x, dtype=x.dtype), shift + RADIX_BITS
    return x


def delayed(x: Tensor, axis: int, first: float) -> Tensor:
    """y[0] = first, and y[i] = x[i - 1]."""
    return primitives.copy(primitives.pad(x, replaced((0,) * x.ndim, axis, 1), x.shape, first))
