"""block16's rounding: factors become whole numbers so small that any sum of one block's products is exact.

Such a sum has no order, so a tensor core, an integer multiplier and plain fma all give the same one.
docs/block16.md has the definition and the proof.
"""

import itertools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from isobrew.ir import primitives
from isobrew.ir.extent import never_broadcast
from isobrew.ir.half import to_half
from isobrew.ir.nodes import Loop
from isobrew.ir.reduction import Tree, largest, reduce, sum_of, total
from isobrew.ir.scalar import Scalar, flush, fma, is_finite, load, maximum, minimum, select, sqrt
from isobrew.ir.tensor import Shape, Tensor, replaced
from isobrew.ir.types import FLOAT16

BLOCK = 64  # products, at most
BLOCK_COST = 16  # products that take as long as adding a block's sum to the total
MIN_WIDTH = 16  # channels, and filters
FEW_PIXELS = 2048  # in the samples that a box spans; such small images would waste much of a wide box

# Two vectors of Euclidean norm below 2^12 have a product below 2^24. Rounding adds less than 5 to a norm.
NORM = 4088
# So have one whose elements are at most 2^11, and one whose magnitudes add up to less than 2^13.
PEAK, MAGNITUDES = 2048, 8128

LEAST_NORM = 2.0**-56  # below it, squares that underflow would matter
LEAST_SIZE = 2.0**-100  # keeps the reciprocal of a unit finite
LEAST_SHARE = 2.0**-32  # keeps the squares of a dead channel from being subnormal, which is slow
SPREAD = 2  # how far the size of a channel's weights may lie from the mean, as a factor
TO_NEAREST = 1.5 * 2**23  # adding it leaves no bit for a fraction


class Rounded(NamedTuple):
    """Stands for wholes * units."""

    wholes: Tensor  # float16
    units: Tensor


class RoundedWeights(NamedTuple):
    """Weights (groups, filters, channels, *kernel) are wholes * units / gains, for inputs that are x * gains."""

    wholes: Tensor  # with the channels padded to whole blocks
    units: Tensor  # (groups * filters,)
    gains: Tensor  # (groups, channels)


def is_wide(channels: int, filters: int, taps: int) -> bool:
    """Whether each number that must be rounded, forwards or backwards, takes part in enough products."""
    width = min(channels, filters)
    return width >= MIN_WIDTH and width * taps >= BLOCK


def block_length(channels: int) -> int:
    return min((BLOCK, 48, 32, 16), key=lambda length: -(-channels // length) * (length + BLOCK_COST))


def pixel_block(pixels: Shape) -> Shape:
    """The sides of a box in (batch, *size). It hardly depends on the size, so that a new one is seldom traced."""
    (batch, *size), box = pixels, [1] * len(pixels)
    if not (axes := [axis for axis in reversed(range(1, len(box))) if pixels[axis] != 1]):
        return next(side for side in (16, 32, BLOCK) if side == BLOCK or batch <= side), *box[1:]
    while box[0] < BLOCK and batch % (2 * box[0]) == 0 and (box[0] < 4 or box[0] * math.prod(size) < FEW_PIXELS):
        box[0] *= 2
    for axis in itertools.islice(itertools.cycle(axes), (BLOCK // box[0]).bit_length() - 1):
        box[axis] *= 2
    return tuple(box)


def in_boxes(x: Tensor, box: Shape) -> Tensor:
    """(batch, channels, *size) as (*boxes along the batch and the size, channels, *box), filled with zeros."""
    pixel_axes = [0, *range(2, x.ndim)]
    counts = [never_broadcast(-(-x.shape[axis] // side)) for axis, side in zip(pixel_axes, box, strict=True)]
    axis_steps = [*zip(pixel_axes, box, strict=True), (1, 1), *((axis, 1) for axis in pixel_axes)]
    return primitives.window(x, (*counts, x.shape[1], *box), axis_steps, [0] * x.ndim)


def _whole(x: Scalar, unit: Scalar) -> Scalar:
    """The nearest whole number of units, and then the nearest that float16 holds: past 2048 it is even."""
    return to_half(fma(x, 1 / unit, TO_NEAREST) - TO_NEAREST)


def _or_nan(x: Scalar) -> Scalar:
    """A unit of NaN makes a result NaN whatever a device has made of the wholes."""
    return select(is_finite(x), x, math.nan)


def _norm_unit(squares: Scalar) -> Scalar:
    return _or_nan(maximum(sqrt(squares), LEAST_NORM)) * (1 / NORM)


def _size(magnitudes: Scalar) -> Scalar:
    return _or_nan(maximum(magnitudes, LEAST_SIZE))


def _peaks(x: Tensor) -> Tensor:
    """Of each channel. Any order gives the same: by boxes is best for a GPU, and the fixed tree needs fewest guards."""

    def magnitude(x: Scalar) -> Scalar:
        return select(is_finite(x), abs(x), math.inf)

    def larger(best: Scalar, term: Scalar) -> Scalar:
        return select(term > best, term, best)

    pixels, shape, axes = (x.shape[0], *x.shape[2:]), (1, x.shape[1], *[1] * (x.ndim - 2)), [0, *range(2, x.ndim)]
    if not x.is_symbolic and x.size and not any(map(operator.mod, pixels, box := pixel_block(pixels))):
        boxes, rank = in_boxes(x, box), len(box)
        (x,) = primitives.fold(lambda best, x: [larger(best, magnitude(x))], [0.0], boxes, axes=rank, inner=rank)
        axes = list(range(rank))
    tree = Tree.FIXED if x.is_symbolic else Tree.BALANCED
    (found,) = reduce(larger, LEAST_SIZE, lambda x: [magnitude(x)], [x], axes, tree)
    return primitives.map(_or_nan, primitives.reshape(found, shape))


def _with_zeros(x: Tensor, axis: int, length: int) -> Tensor:
    """Zeros are added along the axis, up to whole blocks. The result reads x alone, so it is constant if x is."""
    if not (missing := -x.shape[axis] % length):
        return x
    shape = replaced(x.shape, axis, x.shape[axis] + missing)
    return primitives.assemble(shape, [x], [lambda whole: whole.part(axis, 0, x.shape[axis])])


def _before_flush(weights: Tensor) -> tuple[Tensor, Callable[[Scalar], Scalar]]:
    """A tensor and a function that give the weights, so that those who read them need no flushed copy."""
    maker = weights.value.node
    if isinstance(maker, Loop) and maker.results == (flush(load(0)),) and maker.targets[0].is_whole and maker.is_map:
        return maker.operands[0].through(weights), flush
    return weights, lambda w: w


def _gains(weights: Tensor, scales: Tensor, magnitude: Callable[[Scalar], Scalar]) -> Tensor:
    """What evens out the sizes of the channels' weights, once the filters are of one size.

    A channel with small inputs and large weights, as folding a BatchNorm can leave, would otherwise lose its digits.
    But a transformer's largest inputs meet its largest weights, so where most channels are alike, only the rest move.
    """

    def share(w: Scalar, scale: Scalar) -> Scalar:
        return select(magnitude(w) * scale > LEAST_SHARE, magnitude(w) * scale, LEAST_SHARE)

    def near(size: Scalar, mean: Scalar) -> Scalar:
        return minimum(maximum(size, mean / SPREAD), mean * SPREAD)

    def gain(size: Scalar, mean: Scalar, outliers: Scalar) -> Scalar:
        return size / select(outliers > channels / 2, mean, near(size, mean))

    channels, sizes = weights.shape[2], sum_of(share, weights, scales, axes=[1, *range(3, weights.ndim)])
    mean = primitives.map(lambda found: found / channels, total(sizes, [2]))
    outliers = sum_of(lambda size, mean: select(abs(near(size, mean) - size) > 0, 1.0, 0.0), sizes, mean, axes=[2])
    return primitives.map(gain, sizes, mean, outliers)


def round_weights(weights: Tensor) -> RoundedWeights:
    """One unit for each filter is nearly as good as one for each of its blocks, and spares the inner loop a product.

    Each pass reads the weights where they lie, since a copy of them would take longer, and stay in memory.
    """
    (groups, filters, channels), taps = weights.shape[:3], range(3, weights.ndim)
    length, (weights, given) = block_length(channels), _before_flush(weights)

    def magnitude(w: Scalar) -> Scalar:
        return abs(given(w))

    def evened(w: Scalar, scale: Scalar, loss: Scalar) -> Scalar:
        return flush(w) * scale * loss

    def in_blocks(t: Tensor) -> Tensor:
        t = t.broadcast(factors[0].shape)
        return t.split(2, t.shape[2] // length, length).transpose(0, 1, 2, *(k + 1 for k in taps), 3)

    sizes = primitives.map(_size, sum_of(magnitude, weights, axes=[2, *taps]))
    scales = primitives.map(lambda size: 1 / size, sizes)
    gains = _gains(weights, scales, magnitude)
    losses = primitives.map(lambda gain: 1 / gain, gains)
    factors = _with_zeros(weights, 2, length), scales, _with_zeros(losses, 2, length)
    blocks = [in_blocks(t) for t in factors]
    squares = sum_of(lambda *w: evened(*w) * evened(*w), *blocks, axes=[weights.ndim], tree=Tree.FIXED)
    norms = primitives.reshape(largest(squares, range(2, squares.ndim)), sizes.shape)
    units = primitives.map(lambda squares: _norm_unit(maximum(squares, 0)), norms)
    return RoundedWeights(
        primitives.map(lambda unit, *w: _whole(evened(*w), unit), units, *factors, dtype=FLOAT16),
        primitives.reshape(primitives.map(lambda unit, size: flush(unit * size), units, sizes), (groups * filters,)),
        primitives.reshape(gains, (groups, channels)),
    )


def round_inputs(x: Tensor, gains: Tensor) -> Rounded:
    """(..., groups, channels) gives wholes of shape (..., groups, blocks, length), with a unit for each block."""
    length = block_length(x.shape[-1])
    if missing := -x.shape[-1] % length:  # as a piece, which spares clearing the whole
        x = primitives.concatenate([x, primitives.full((*x.shape[:-1], missing), 0)], x.ndim - 1)
    gains = _with_zeros(gains, gains.ndim - 1, length)
    x, gains = (t.split(t.ndim - 1, t.shape[-1] // length, length) for t in (x, gains))
    squares = sum_of(lambda x, gain: (x * gain) * (x * gain), x, gains, axes=[x.ndim - 1], tree=Tree.FIXED)
    units = primitives.map(_norm_unit, squares)
    return Rounded(primitives.map(lambda x, gain, unit: _whole(x * gain, unit), x, gains, units, dtype=FLOAT16), units)


def round_by_peaks(x: Tensor) -> Rounded:
    """One unit for each channel of (batch, channels, *size), so that any of its pixels may form a block."""
    units = primitives.map(lambda peak: peak * (1 / PEAK), _peaks(x))
    return Rounded(primitives.map(_whole, x, units, dtype=FLOAT16), units)


def round_by_magnitudes(x: Tensor, axes: int) -> Rounded:
    """One unit for each block, which the last axes span. They go with the wholes of `round_by_peaks`."""
    kept = x.ndim - axes
    (sums,) = primitives.fold(lambda found, x: [found + abs(x)], [0.0], x, axes=axes, inner=kept - 1)
    units = primitives.map(lambda found: _size(found) * (1 / MAGNITUDES), sums)
    units = units.broadcast((*units.shape, *[1] * axes), 0)
    return Rounded(primitives.map(_whole, x, units, dtype=FLOAT16), units)
