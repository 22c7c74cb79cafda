"""block16's rounding: factors become whole numbers so small that any sum of one block's products is exact.

Such a sum has no order, so a tensor core, an integer multiplier and plain fma all give the same one.
docs/block16.md has the definition and the proof.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from isobrew.ir import primitives
from isobrew.ir.half import to_half
from isobrew.ir.reduction import Tree, largest, reduce, sum_of, total
from isobrew.ir.scalar import Scalar, flush, fma, is_finite, maximum, minimum, select, sqrt
from isobrew.ir.tensor import Shape, Tensor, replaced
from isobrew.ir.types import FLOAT16

BLOCK = 64  # products, at most
BLOCK_COST = 16  # products that take as long as adding a block's sum to the total
MIN_WIDTH = 16  # channels, and filters

# Two vectors of Euclidean norm below 2^12 have a product below 2^24. Rounding adds less than 5 to a norm.
NORM = 4088
# So have one whose elements are at most 2^11, and one whose magnitudes add up to less than 2^13.
PEAK, MAGNITUDES = 2048, 8128

LEAST_NORM = 2.0**-56  # below it, squares that underflow would matter
LEAST_SIZE = 2.0**-100  # keeps the reciprocal of a unit finite
LEAST_SHARE = 2.0**-32  # keeps the squares of a dead channel from being subnormal, which is slow
SPREAD = 2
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


def gains_from_blocks(channels: int, filters: int, taps: int) -> bool:
    """Whether each number that must be rounded, forwards or backwards, takes part in enough products."""
    width = min(channels, filters)
    return width >= MIN_WIDTH and width * taps >= BLOCK


def block_length(channels: int) -> int:
    return min((64, 48, 32, 16), key=lambda length: -(-channels // length) * (length + BLOCK_COST))


def pixel_block(pixels: Shape) -> Shape:
    """The box that covers (batch, *size) at the least cost. Of equal ones, it is the longest along the last axes."""

    def boxes(rank: int, count: int) -> list[Shape]:
        if rank == 1:
            return [(count,)]
        sides = [count >> shift for shift in range(count.bit_length())]
        return [(*rest, side) for side in sides for rest in boxes(rank - 1, count // side)]

    def cost(box: Shape) -> int:
        return math.prod(-(-n // side) for n, side in zip(pixels, box, strict=True)) * (math.prod(box) + BLOCK_COST)

    return min((box for count in (64, 32, 16) for box in boxes(len(pixels), count)), key=cost)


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


def _peaks(x: Tensor, axes: Sequence[int]) -> Tensor:
    def magnitude(x: Scalar) -> list[Scalar]:
        return [select(is_finite(x), abs(x), math.inf)]

    (found,) = reduce(lambda best, term: select(term > best, term, best), LEAST_SIZE, magnitude, [x], axes)
    return primitives.map(_or_nan, found)


def _with_zeros(x: Tensor, axis: int, length: int) -> Tensor:
    """Zeros are added along the axis, up to whole blocks."""
    missing = -x.shape[axis] % length
    return primitives.concatenate([x, primitives.full(replaced(x.shape, axis, missing), 0)], axis) if missing else x


def _gains(weights: Tensor, scales: Tensor) -> Tensor:
    """What brings each channel's weights within SPREAD of the channels' mean size, once the filters are of one size.

    A channel with small inputs and large weights, as folding a BatchNorm can leave, would otherwise lose its digits.
    Evening them out fully would harm transformers, whose largest inputs meet their largest weights.
    """

    def share(w: Scalar, scale: Scalar) -> Scalar:
        return select(abs(w) * scale > LEAST_SHARE, abs(w) * scale, LEAST_SHARE)

    def gain(size: Scalar, sizes: Scalar) -> Scalar:
        mean = sizes / weights.shape[2]
        return size / minimum(maximum(size, mean / SPREAD), mean * SPREAD)

    sizes = sum_of(share, weights, scales, axes=[1, *range(3, weights.ndim)])
    return primitives.map(gain, sizes, total(sizes, [2]))


def round_weights(weights: Tensor) -> RoundedWeights:
    """One unit for each filter is nearly as good as one for each of its blocks, and spares the inner loop a product."""
    (groups, filters, channels), taps = weights.shape[:3], range(3, weights.ndim)
    length, sizes = block_length(channels), primitives.map(_size, sum_of(abs, weights, axes=[2, *taps]))
    scales = primitives.map(lambda size: 1 / size, sizes)
    gains = _gains(weights, scales)
    evened = primitives.map(lambda w, scale, gain: flush(w) * scale * (1 / gain), weights, scales, gains)
    evened = _with_zeros(evened, 2, length)
    blocks = evened.split(2, evened.shape[2] // length, length).transpose(0, 1, 2, *(k + 1 for k in taps), 3)
    norms = largest(sum_of(lambda w: w * w, blocks, axes=[blocks.ndim - 1], tree=Tree.FIXED), range(2, blocks.ndim))
    units = primitives.map(lambda squares: _norm_unit(maximum(squares, 0)), primitives.reshape(norms, sizes.shape))
    return RoundedWeights(
        primitives.map(_whole, evened, units, dtype=FLOAT16),
        primitives.reshape(primitives.map(lambda unit, size: flush(unit * size), units, sizes), (groups * filters,)),
        primitives.reshape(gains, (groups, channels)),
    )


def round_inputs(x: Tensor, gains: Tensor) -> Rounded:
    """(..., groups, channels) gives wholes of shape (..., groups, blocks, length), with a unit for each block."""
    length = block_length(x.shape[-1])
    x, gains = (_with_zeros(t, t.ndim - 1, length) for t in (x, gains))
    x, gains = (t.split(t.ndim - 1, t.shape[-1] // length, length) for t in (x, gains))
    squares = sum_of(lambda x, gain: (x * gain) * (x * gain), x, gains, axes=[x.ndim - 1], tree=Tree.FIXED)
    units = primitives.map(_norm_unit, squares)
    return Rounded(primitives.map(lambda x, gain, unit: _whole(x * gain, unit), x, gains, units, dtype=FLOAT16), units)


def round_by_peaks(x: Tensor) -> Rounded:
    """One unit for each channel of (batch, channels, *size), so that any of its pixels may form a block."""
    units = primitives.map(lambda peak: peak * (1 / PEAK), _peaks(x, [0, *range(2, x.ndim)]))
    return Rounded(primitives.map(_whole, x, units, dtype=FLOAT16), units)


def round_by_magnitudes(x: Tensor, axes: int) -> Rounded:
    """One unit for each block, which the last axes span. They go with the wholes of `round_by_peaks`."""
    kept = x.ndim - axes
    (sums,) = primitives.fold(lambda found, x: [found + abs(x)], [0.0], x, axes=axes, inner=kept - 1)
    units = primitives.map(lambda found: _size(found) * (1 / MAGNITUDES), sums)
    units = units.broadcast((*units.shape, *[1] * axes), 0)
    return Rounded(primitives.map(_whole, x, units, dtype=FLOAT16), units)
