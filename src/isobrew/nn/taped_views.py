"""Views of taped arrays, each with its transpose."""

import functools
import itertools
import math
from collections.abc import Sequence

from isobrew.ir import primitives
from isobrew.ir.extent import larger
from isobrew.ir.scalar import Scalar, select
from isobrew.ir.tensor import BROADCAST, INTEGERS, AxisStep, Shape, Tensor, row_major_strides

from .expressions import Expression
from .sliding import Sliding
from .tape import Taped


def arranged(x: Taped, axes: Sequence[int | None]) -> Taped:
    """Axis k is x's `axes[k]`, or new where that is None. Axes that are left out must have extent 1."""
    shape = [1 if axis is None else x.shape[axis] for axis in axes]
    inverse = [axes.index(axis) if axis in axes else None for axis in range(len(x.shape))]
    y = x.value.viewed(lambda t: t.arranged(shape, axes))
    return Taped(y, (x, lambda dy: dy.viewed(lambda t: t.arranged(x.shape, inverse))))


def sliced(x: Taped, starts: Shape, steps: Shape, shape: Shape) -> Taped:
    def view(t: Tensor) -> Tensor:
        return t.view(shape, list(enumerate(steps)), starts)

    return Taped(x.value.viewed(view), (x, lambda dy: Expression.of(primitives.assemble(x.shape, [dy.tensor], [view]))))


def reshaped(x: Taped, shape: Shape) -> Taped:
    y = primitives.reshape(x.tensor, shape)
    return Taped(y, (x, lambda dy: Expression.of(primitives.reshape(dy.tensor, x.shape))))


def _cropped(origin: Shape, shape: Shape, dy: Expression) -> Expression:
    return dy.viewed(lambda t: t.crop(origin, shape))


def padded(x: Taped, before: Shape, after: Shape, fill: float = 0.0) -> Taped:
    """A copy, so that no later view has to know where its operand ends."""
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    y = primitives.copy(primitives.pad(x.tensor, before, shape, fill))
    return Taped(y, (x, functools.partial(_cropped, before, x.shape)))


def concatenated(pieces: Sequence[Taped], axis: int) -> Taped:
    starts = itertools.accumulate((x.shape[axis] for x in pieces), initial=0)
    origins = (tuple(start if k == axis else 0 for k in range(len(pieces[0].shape))) for start in starts)
    links = ((x, functools.partial(_cropped, origin, x.shape)) for x, origin in zip(pieces, origins, strict=False))
    return Taped(primitives.concatenate([x.tensor for x in pieces], axis), *links)


def windows(x: Taped, sliding: Sliding) -> Taped:
    """Views (..., *size) as (..., *count, *kernel). There is no padding."""
    first = len(x.shape) - sliding.rank
    shape = (*x.shape[:first], *sliding.count(x.shape[first:]), *sliding.kernel)
    steps = [*enumerate((1,) * first + sliding.stride), *enumerate(sliding.dilation, first)]
    return Taped(x.tensor.view(shape, steps), (x, lambda dy: Expression.of(_from_windows(dy, sliding, x.shape))))


def _from_windows(dy: Expression, sliding: Sliding, shape: Shape) -> Tensor:
    """For each pixel, the sum of dy over the taps that read it, in row-major order. No array of dy's shape is made.

    Along an axis, the pixel q * stride + phase * dilation is tap phase + j * period of window q - j * hop.
    """
    rank, first = sliding.rank, len(shape) - sliding.rank
    spatial, counts = range(first, first + rank), dy.shape[first : first + rank]
    periods = [s // math.gcd(s, d) for s, d in zip(sliding.stride, sliding.dilation, strict=True)]
    hops = [d // math.gcd(s, d) for s, d in zip(sliding.stride, sliding.dilation, strict=True)]
    reach = [-(-k // period) for k, period in zip(sliding.kernel, periods, strict=True)]
    blocks = [n + (j - 1) * hop for n, j, hop in zip(counts, reach, hops, strict=True)]
    phases = list(map(min, periods, sliding.kernel))
    spanned = (*shape[:first], *blocks, *phases, *reach)
    moves = [[(axis, 1)] for axis in range(first + 2 * rank)]
    moves += [[(axis, -hop), (axis + rank, period)] for axis, hop, period in zip(spatial, hops, periods, strict=True)]

    def index(axis: int, start: int) -> Tensor:
        return primitives.integers(spanned, [dict(move).get(axis, 0) for move in moves], start)

    # Each of these is negative where the window and the tap exist.
    limits = [index(axis, -dy.shape[axis]) for axis in range(first, first + 2 * rank)]
    limits += [primitives.integers(spanned, [-dict(move).get(axis, 0) for move in moves], -1) for axis in spatial]

    def step(total: Scalar, *elements: Scalar) -> list[Scalar]:
        exists = functools.reduce(Scalar.__and__, (limit < 0 for limit in elements[len(dy.operands) :]))
        return [select(exists, total + dy(*elements), total)]

    (sums,) = primitives.fold(step, [0.0], *(_sheared(t, spanned, moves) for t in dy.operands), *limits, axes=rank)
    if max(sliding.stride) == 1:
        return sums.transpose(*range(len(shape)))
    along = zip(blocks, phases, sliding.stride, sliding.dilation, shape[first:], strict=True)
    room = [larger((q - 1) * s + (p - 1) * d + 1, n) for q, p, s, d, n in along]
    steps = [*enumerate((1,) * first + sliding.stride), *enumerate(sliding.dilation, first)]
    placed = primitives.assemble((*shape[:first], *room), [sums], [lambda y: y.view(sums.shape, steps)])
    return placed.crop((0,) * len(shape), shape)


def _sheared(x: Tensor, shape: Shape, moves: Sequence[Sequence[AxisStep]]) -> Tensor:
    """A view in which a step along one axis may move along several of x's. What lies outside x is safe to load."""
    found: list[dict[int, int]] = []
    for extent, move in zip(shape, moves, strict=True):
        steps: dict[int, int] = {}
        for own, count in move if extent != 1 else ():
            axis, step = x.axis_steps[own]
            steps[axis] = steps.get(axis, 0) + step * count
        found.append({axis: step for axis, step in steps.items() if step})
    if x.value is INTEGERS or all(len(steps) < 2 for steps in found):
        return x._replace(shape=shape, axis_steps=tuple(next(iter(steps.items()), BROADCAST) for steps in found))
    strides = row_major_strides(x.value.shape)  # a tensor has no diagonals, unless its value has one axis
    flat = [(0, sum(strides[axis] * step for axis, step in steps.items())) for steps in found]
    start = sum(stride * offset for stride, offset in zip(strides, x.origin, strict=True))
    return primitives.reshape(x.value.whole(), (x.value.size,)).view(shape, flat, [start])
