"""The sums of convolutions and matrix products over the factors that `blocks.py` rounds."""

import math

from isobrew.ir import primitives
from isobrew.ir.nodes import Blocks
from isobrew.ir.reduction import choose_blocks, total
from isobrew.ir.scalar import Scalar
from isobrew.ir.tensor import BROADCAST, AxisStep, Shape, Tensor, axis_range

from .blocks import in_boxes, pixel_block, round_by_magnitudes, round_by_peaks, round_inputs, round_weights
from .sliding import Sliding

MIN_RUN = 16  # blocks that one contraction of a weight gradient sums, at least
PARTIAL_SUMS = 2**22  # elements; with this many, a GPU is busy without cutting the batch any finer


def block_matmul(x: Tensor, weights: Tensor) -> Tensor:
    """(..., depth) times (depth, columns)."""
    (*rows, depth), columns = x.shape, weights.shape[1]
    rounded = round_weights(weights.arranged((1, columns, depth), [None, 1, 0]))
    inputs = round_inputs(x, rounded.gains.at(0, 0))
    shape, leading = (*rows, columns, *inputs.wholes.shape[-2:]), range(len(rows))
    left, units = (t.arranged(shape, [*leading, None, len(rows), len(rows) + 1]) for t in inputs)
    right = rounded.wholes.view(shape, [*[BROADCAST] * len(rows), (1, 1), (2, shape[-1]), (2, 1)])
    sums = primitives.contract(left, right, 0, 2, shape[:-2], lambda y: y, Blocks(units, axes=1))
    return primitives.map(Scalar.__mul__, sums, rounded.units)


class RoundedConvolution:
    """Images and weights, each rounded once for all the phases of a transposed convolution."""

    def __init__(self, x: Tensor, weights: Tensor) -> None:
        """The weights have shape (groups, filters, channels, *kernel)."""
        self.weights = round_weights(weights)
        pixels = x.split(1, weights.shape[0], weights.shape[2]).transpose(0, *range(3, x.ndim + 1), 1, 2)
        self._inputs = round_inputs(pixels, self.weights.gains)

    def correlate(self, filters: Tensor, sliding: Sliding, size: Shape) -> Tensor:
        """A view of the weights' wholes, with any phases after its kernel, gives (batch, filters, *size, *phases)."""
        rank, (batch, *_, groups, blocks, length) = sliding.rank, self._inputs.wholes.shape
        width, phases = filters.shape[1], filters.shape[3 + rank :]
        shape = (*phases, groups, batch, *size, width, *sliding.kernel, blocks, length)
        windows = [*[BROADCAST] * len(phases), (1 + rank, 1), (0, 1), *enumerate(sliding.stride, 1), BROADCAST]
        windows += [*enumerate(sliding.dilation, 1), (2 + rank, 1)]
        origin = [0, *(-pad for pad in sliding.pad), 0, 0, 0]
        left = primitives.window(self._inputs.wholes, shape, [*windows, (3 + rank, 1)], origin)
        units = primitives.window(self._inputs.units, shape, [*windows, BROADCAST], origin)
        taps = [*axis_range(3 + rank, len(phases)), (0, 1), *[BROADCAST] * (1 + rank), (1, 1), *axis_range(3, rank)]
        right = filters.view(shape, [*taps, (2, length), (2, 1)])
        place = [*axis_range(2 + rank, len(phases)), (1, width), (0, 1), *axis_range(2, rank), (1, 1)]
        sums = primitives.contract(
            left,
            right,
            len(phases) + 1,
            rank + 2,
            (batch, groups * width, *size, *phases),
            lambda y: y.view(shape[: len(place)], place),
            Blocks(units, axes=1),
        )
        return primitives.map(Scalar.__mul__, sums, self.weights.units.broadcast(sums.shape, 1))


def block_weight_gradient(x: Tensor, dy: Tensor, sliding: Sliding, groups: int) -> Tensor:
    """A block is a box of output pixels. Runs of boxes are contractions, and a tree adds those."""
    rank, channels, width = sliding.rank, x.shape[1] // groups, dy.shape[1] // groups
    weight_shape, box = (groups * width, channels, *sliding.kernel), pixel_block((dy.shape[0], *dy.shape[2:]))
    inputs, gradients = round_by_peaks(x), round_by_magnitudes(in_boxes(dy, box), len(box))
    counts = gradients.wholes.shape[: 1 + rank]
    cut, count, length = choose_blocks(counts, math.prod(weight_shape), MIN_RUN, PARTIAL_SUMS)
    runs, depth = (*counts[:cut], count), (length, *counts[cut + 1 :], *box)

    def spread(
        boxes: list[AxisStep], group: AxisStep, matrix: list[AxisStep], inside: list[AxisStep]
    ) -> list[AxisStep]:
        return [*boxes[:cut], (boxes[cut][0], boxes[cut][1] * length), group, *matrix, *boxes[cut:], *inside]

    first, pixel_steps = len(runs), [(0, 1), *enumerate(sliding.stride, 2)]
    outer = (*runs, groups, *sliding.kernel, channels, width)
    box_steps = [(axis, step * side) for (axis, step), side in zip(pixel_steps, box, strict=True)]
    x_steps = spread(box_steps, (1, channels), [*enumerate(sliding.dilation, 2), (1, 1), BROADCAST], pixel_steps)
    left = primitives.window(inputs.wholes, outer + depth, x_steps, [0, 0, *(-pad for pad in sliding.pad)])
    by_filter = [*[BROADCAST] * (rank + 1), (1 + rank, 1)]
    dy_steps = spread(axis_range(0, 1 + rank), (1 + rank, width), by_filter, axis_range(2 + rank, 1 + rank))
    right, units = (t.view(outer + depth, dy_steps) for t in gradients)
    place = [*axis_range(0, first), (first, width), *axis_range(first + 2, rank), (first + 1, 1), (first, 1)]
    blocks = Blocks(units, axes=len(box), on_right=True)
    partial = primitives.contract(
        left, right, first + 1, len(depth), (*runs, *weight_shape), lambda y: y.view(outer, place), blocks
    )
    sums = primitives.reshape(total(partial, range(first)), weight_shape)
    scales = inputs.units.view(
        (groups, width, *weight_shape[1:]), [(1, channels), BROADCAST, (1, 1), *[BROADCAST] * rank]
    )
    return primitives.map(Scalar.__mul__, sums, scales.at(0, 0) if groups == 1 else primitives.merged(scales, 0, 2))
