"""Convolution and its two gradients: N-dimensional, grouped and dilated.

Images are (batch, channels, *size) and weights are (filters, channels / groups, *kernel). A sum runs over the
taps in row-major order, with channels innermost. Which lowering is used follows from one sample's shape.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from isobrew.ir import primitives
from isobrew.ir.arithmetic import DEFAULT, Arithmetic
from isobrew.ir.extent import larger
from isobrew.ir.reduction import choose_blocks, sums, total
from isobrew.ir.scalar import Scalar, flush, fma
from isobrew.ir.tensor import BROADCAST, Shape, Tensor, axis_range, row_major_strides
from isobrew.ir.types import FLOAT32

from . import winograd
from .block_products import RoundedConvolution, block_weight_gradient
from .blocks import is_wide
from .sliding import Sliding, fold_taps, patches

FEW_COLUMNS = 16  # a product with fewer leaves a vector part empty, so phases then become columns
MAX_TAPS_TOGETHER = 25  # sums that one pass keeps in registers


def without_subnormals(weights: Tensor, inner: int | None = None) -> Tensor:
    """Dead filters of trained models decay to subnormal numbers, which slow some processors a hundredfold."""
    return primitives.map(flush, weights, inner=inner) if weights.dtype == FLOAT32 else weights


def _padded_patches(x: Tensor, sliding: Sliding, count: Shape) -> Tensor:
    """`patches` over a copy that holds the padding, so that a contraction needs no bounds checks."""
    padded = primitives.pad(x, (0, 0, *sliding.pad), (*x.shape[:2], *sliding.covered(count)))
    if padded.out_of_bounds_axes():
        padded = primitives.copy(padded)
    return patches(padded, sliding._replace(pad=(0,) * sliding.rank), count)


def _correlate(x: Tensor, filters: Tensor, sliding: Sliding, size: Shape) -> Tensor:
    """Weights of shape (groups, filters, channels, *kernel, *phases) give (batch, groups * filters, *size, *phases)."""
    rank, batch = sliding.rank, x.shape[0]
    (groups, width, channels), phases = filters.shape[:3], filters.shape[3 + rank :]
    result_shape = (batch, groups * width, *size, *phases)
    still_phases, still_pixels = [BROADCAST] * len(phases), [BROADCAST] * rank
    if channels == width == 1:  # depthwise: there is no matrix, only a short chain for each output
        shape = (*result_shape, *sliding.kernel)
        pixels = patches(x, sliding, size).view(
            shape, [*axis_range(0, 2 + rank), *still_phases, *axis_range(2 + rank, rank)]
        )
        axis_steps = [BROADCAST, (0, 1), *still_pixels, *axis_range(3 + rank, len(phases)), *axis_range(3, rank)]
        taps = without_subnormals(filters, inner=0).view(shape, axis_steps)
        return fold_taps(lambda chain, a, w: [fma(a, w, chain)], [0.0], pixels, taps, axes=rank, dtype=x.dtype)[0]
    if (count := math.prod(phases)) > 1 and count * width <= FEW_COLUMNS:  # as in a deconvolution to a mask
        columns = filters.transpose(0, 1, *range(3 + rank, filters.ndim), *range(2, 3 + rank))
        y = _correlate(
            x, primitives.reshape(columns, (groups, width * count, channels, *sliding.kernel)), sliding, size
        )
        return y.view(
            result_shape, [(0, 1), (1, count), *axis_range(2, rank), *((1, n) for n in row_major_strides(phases))]
        )
    shape = (*phases, groups, batch, *size, width, *sliding.kernel, channels)
    left = _padded_patches(x, sliding, size).view(
        shape,
        [*still_phases, (1, channels), (0, 1), *axis_range(2, rank), BROADCAST, *axis_range(2 + rank, rank), (1, 1)],
    )
    right = without_subnormals(filters).view(
        shape,
        [*axis_range(3 + rank, len(phases)), (0, 1), BROADCAST, *still_pixels, (1, 1), *axis_range(3, rank), (2, 1)],
    )
    place = [*axis_range(2 + rank, len(phases)), (1, width), (0, 1), *axis_range(2, rank), (1, 1)]
    return primitives.contract(
        left, right, len(phases) + 1, rank + 1, result_shape, lambda y: y.view(shape[: len(place)], place)
    )


def _may_transform(x: Tensor, arithmetic: Arithmetic) -> bool:
    return arithmetic.winograd and x.dtype == FLOAT32


def rounds_blocks(x: Tensor, channels: int, filters: int, kernel: Shape, arithmetic: Arithmetic) -> bool:
    """For one group's channels and filters. A convolution and its two gradients get the same answer."""
    return arithmetic.blocks and x.dtype == FLOAT32 and is_wide(channels, filters, math.prod(kernel))


def convolve(x: Tensor, weights: Tensor, sliding: Sliding, groups: int = 1, arithmetic: Arithmetic = DEFAULT) -> Tensor:
    size, width = sliding.count(x.shape[2:]), weights.shape[0] // groups
    if rounds_blocks(x, weights.shape[1], width, sliding.kernel, arithmetic):
        rounded = RoundedConvolution(x, without_subnormals(weights).split(0, groups, width))
        return rounded.correlate(rounded.weights.wholes, sliding, size)
    if _may_transform(x, arithmetic) and (side := winograd.tile_side(sliding, weights.shape[1], width, size)):
        return winograd.convolve(x, weights, sliding, size, groups, side)
    return _correlate(x, weights.split(0, groups, width), sliding, size)


class _Phases(NamedTuple):
    """Along one axis, input pixels that the same number of taps reach: q * stride + phase * dilation - pad."""

    first: int
    phases: int
    taps: int
    first_q: int
    q_count: int


def _phase_classes(kernel: int, stride: int, pad: int, dilation: int, size: int) -> Iterator[_Phases]:
    period = stride // math.gcd(stride, dilation)
    taps, longer = divmod(kernel, period)
    for first, count, reached in (0, longer, taps + 1), (longer, period - longer, taps):
        first_q = -(((first + count - 1) * dilation - pad) // stride)
        q_count = (size - 1 + pad - first * dilation) // stride + 1 - first_q
        if count and reached and q_count > 0:
            yield _Phases(first, count, reached, first_q, q_count)


def input_gradient(
    dy: Tensor, weights: Tensor, sliding: Sliding, size: Shape, groups: int = 1, arithmetic: Arithmetic = DEFAULT
) -> Tensor:
    """The transpose of `convolve` for an input of the given size, which is also Caffe's deconvolution.

    With a stride, each tap reaches only some of the pixels. Those reached by the same taps form a phase, and
    each phase is an ordinary convolution, so nothing is multiplied by inserted zeros.
    """
    rank, channels, width = sliding.rank, weights.shape[1], weights.shape[0] // groups
    swapped = weights.split(0, groups, width).transpose(0, 2, 1, *range(3, 3 + rank))
    correlate: Callable[[Tensor, Sliding, Shape], Tensor] = functools.partial(_correlate, dy)
    if rounds_blocks(dy, channels, width, sliding.kernel, arithmetic):
        rounded = RoundedConvolution(dy, without_subnormals(swapped))
        swapped, correlate = rounded.weights.wholes, rounded.correlate
    divisors = [math.gcd(s, d) for s, d in zip(sliding.stride, sliding.dilation, strict=True)]
    periods = [stride // divisor for stride, divisor in zip(sliding.stride, divisors, strict=True)]
    dilation = tuple(d // divisor for d, divisor in zip(sliding.dilation, divisors, strict=True))
    pieces, starts = [], []
    for classes in itertools.product(*(_phase_classes(*axis) for axis in zip(*sliding, size, strict=True))):
        taps, counts = tuple(c.taps for c in classes), tuple(c.phases for c in classes)
        flipped = swapped.view(
            (*swapped.shape[:3], *taps, *counts),
            [*axis_range(0, 3), *enumerate((-period for period in periods), 3), *axis_range(3, rank)],
            [0, 0, 0, *(c.first + (c.taps - 1) * period for c, period in zip(classes, periods, strict=True))],
        )
        pad = tuple((c.taps - 1) * d - c.first_q for c, d in zip(classes, dilation, strict=True))
        backwards = Sliding(taps, (1,) * rank, pad, dilation)
        if max(sliding.stride, default=1) == 1:
            flipped = primitives.reshape(flipped, flipped.shape[: 3 + rank])
            if _may_transform(dy, arithmetic) and (side := winograd.tile_side(backwards, width, channels, size)):
                weights = flipped.at(0, 0) if groups == 1 else primitives.merged(flipped, 0, 2)
                return winograd.convolve(dy, weights, backwards, size, groups, side)
            return correlate(flipped, backwards, size)
        pieces.append(correlate(flipped, backwards, tuple(c.q_count for c in classes)))
        starts.append(
            [
                c.first_q * s + c.first * d - p
                for c, (_, s, p, d) in zip(classes, zip(*sliding, strict=True), strict=True)
            ]
        )
    shape = (dy.shape[0], groups * channels, *size)
    return _interleave(pieces, starts, sliding, shape) if pieces else primitives.full(shape, 0.0, dy.dtype)


def _interleave(pieces: list[Tensor], starts: list[list[int]], sliding: Sliding, shape: Shape) -> Tensor:
    """Puts phases, each (batch, channels, *q, *phase), in their places in an image."""
    rank = sliding.rank
    before = [max(0, *(-start[k] for start in starts)) for k in range(rank)]
    room = [extent + margin for extent, margin in zip(shape[2:], before, strict=True)]
    for piece, start in zip(pieces, starts, strict=True):
        for k in range(rank):
            reach = (piece.shape[2 + k] - 1) * sliding.stride[k] + (piece.shape[2 + rank + k] - 1) * sliding.dilation[k]
            room[k] = larger(room[k], before[k] + start[k] + reach + 1)
    axis_steps = [*axis_range(0, 2), *enumerate(sliding.stride, 2), *enumerate(sliding.dilation, 2)]
    places = [
        functools.partial(
            Tensor.view,
            shape=piece.shape,
            axis_steps=axis_steps,
            origin=[0, 0, *map(sum, zip(start, before, strict=True))],
        )
        for piece, start in zip(pieces, starts, strict=True)
    ]
    return primitives.assemble((*shape[:2], *room), pieces, places).crop((0, 0, *before), shape)


def weight_gradient(
    x: Tensor, dy: Tensor, sliding: Sliding, groups: int = 1, arithmetic: Arithmetic = DEFAULT
) -> Tensor:
    """The gradient of `convolve` for its weights: contractions over blocks of pixels, and a tree above them."""
    rank, size, channels, width = sliding.rank, dy.shape[2:], x.shape[1] // groups, dy.shape[1] // groups
    weight_shape = (groups * width, channels, *sliding.kernel)
    if not dy.size:
        return primitives.full(weight_shape, 0.0)
    if channels == width == 1:
        return _depthwise_weight_gradient(x, dy, sliding)
    if rounds_blocks(x, channels, width, sliding.kernel, arithmetic):
        return block_weight_gradient(x, dy, sliding, groups)
    if _may_transform(x, arithmetic) and (side := winograd.tile_side(sliding, channels, width, size)):
        return winograd.weight_gradient(x, dy, sliding, groups, side)
    pixels, pixel_steps = (dy.shape[0], *size), [(0, 1), *axis_range(2, rank)]
    cut, count, length = choose_blocks(pixels, math.prod(weight_shape))
    blocks, depth = (*pixels[:cut], count), (length, *pixels[cut + 1 :])
    block_moves, depth_steps = [*pixel_steps[:cut], (pixel_steps[cut][0], length)], pixel_steps[cut:]

    # The planner may copy the right factor, so the windows, which repeat each pixel, go on the left. Without
    # taps the sides can swap, and the result then comes out in the weights' own layout.
    first = len(blocks)
    by_channel = (
        [*axis_range(2 + rank, rank), (1, 1)],
        [BROADCAST] * (rank + 1),
        [*axis_range(first + 2, rank), (first + 1, 1)],
    )
    by_filter = [BROADCAST], [(1, 1)], [(first, 1)]
    pointwise = math.prod(sliding.kernel) == 1
    if pointwise:
        matrix, (x_moves, dy_moves, place) = (
            (width, *sliding.kernel, channels),
            map(list.__add__, by_filter, by_channel),
        )
    else:
        matrix, (x_moves, dy_moves, place) = (
            (*sliding.kernel, channels, width),
            map(list.__add__, by_channel, by_filter),
        )
    outer = (*blocks, groups, *matrix)
    factors = [
        _padded_patches(x, sliding, size).view(outer + depth, [*block_moves, (1, channels), *x_moves, *depth_steps]),
        dy.view(outer + depth, [*block_moves, (1, width), *dy_moves, *depth_steps]),
    ]
    left, right = factors[::-1] if pointwise else factors
    single = all(extent == 1 for extent in blocks)
    partial_shape = (*blocks, *weight_shape)

    def placed(result: Tensor) -> Tensor:
        return result.broadcast(partial_shape).view(outer, [*axis_range(0, first), (first, width), *place])

    partial = primitives.contract(left, right, first + 1, len(depth), weight_shape if single else partial_shape, placed)
    return partial if single else primitives.reshape(total(partial, range(first)), weight_shape)


def _depthwise_weight_gradient(x: Tensor, dy: Tensor, sliding: Sliding) -> Tensor:
    rank, weight_shape = sliding.rank, (x.shape[1], 1, *sliding.kernel)
    windows, pixel_axes = patches(x, sliding, dy.shape[2:]), [0, *range(2, 2 + rank)]
    if math.prod(sliding.kernel) > MAX_TAPS_TOGETHER:
        (found,) = sums(lambda a, g: [a * g], windows, dy.broadcast(windows.shape, 0), axes=pixel_axes)
        return primitives.reshape(found, weight_shape)

    def products(gradient: Scalar, *pixels: Scalar) -> list[Scalar]:
        return [pixel * gradient for pixel in pixels]

    # All taps in one pass over the images; the sums are the same.
    taps = list(itertools.product(*(range(extent) for extent in sliding.kernel)))
    shifted = [windows.view(dy.shape, axis_range(0, dy.ndim), (0,) * dy.ndim + tap) for tap in taps]
    found_by_tap = [primitives.reshape(t, (x.shape[1],)) for t in sums(products, dy, *shifted, axes=pixel_axes)]
    places = [
        functools.partial(Tensor.view, shape=x.shape[1:2], axis_steps=[(0, 1)], origin=(0, 0, *tap)) for tap in taps
    ]
    return primitives.assemble(weight_shape, found_by_tap, places)


def convolution_flops(images: Shape, weights: Shape) -> int:
    """`images` is a convolution's output, or a transposed one's input."""
    return 2 * math.prod(images) * math.prod(weights[1:])
