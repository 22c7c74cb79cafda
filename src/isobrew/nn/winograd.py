"""Winograd's convolution and weight gradient, as maps around a contraction: up to four times fewer multiplications."""

import itertools
import math
from collections.abc import Callable

from isobrew.ir import primitives
from isobrew.ir.extent import hint
from isobrew.ir.nodes import Loop
from isobrew.ir.reduction import choose_blocks, total
from isobrew.ir.scalar import Scalar
from isobrew.ir.tensor import BROADCAST, Shape, Tensor, Value

from .sliding import Sliding
from .winograd_transforms import transforms

MIN_CHANNELS = 16
MIN_WEIGHTS = 2**13  # with fewer, the transforms take most of what the products save
MANY_TILES = 512


def tile_side(sliding: Sliding, channels: int, filters: int, size: Shape) -> int | None:
    """The side of the input tiles for one group's channels and filters and one output's size, or None if direct."""
    if sliding.kernel not in ((3, 3), (5, 5)) or sliding.stride != (1, 1):
        return None
    if (
        min(channels, filters) < MIN_CHANNELS
        or channels * filters * math.prod(sliding.kernel) < MIN_WEIGHTS
        or any(n < 4 for n in size)
    ):
        return None
    # On a small image, reading the larger transformed filters costs more than the multiplications saved.
    side = 4 if sliding.kernel == (3, 3) and math.prod(size) <= 64 else 6
    # A large dilation leaves most of each tile empty.
    products = side * side * math.prod(_grid(size, sliding.dilation, side - sliding.kernel[0] + 1))
    return side if 3 * products <= 2 * math.prod(size + sliding.kernel) else None


def _grid(size: Shape, dilation: Shape, step: int) -> Shape:
    """The number of tiles and of phases, down and then across.

    Pixels that are a multiple of the dilation apart form an image of their own, called a phase.
    """
    return tuple(n for extent, d in zip(size, dilation, strict=True) for n in (-(-extent // (step * d)), d))


def _square(tiles: Tensor) -> tuple[Tensor, ...]:
    """The slices along the last two axes."""
    shape = tiles.shape[:-2]
    axis_steps = [(axis, 1) for axis in range(len(shape))]
    corners = itertools.product(range(tiles.shape[-1]), repeat=2)
    return tuple(tiles.view(shape, axis_steps, (0,) * len(shape) + corner) for corner in corners)


def _tiles(image: Tensor, grid: Shape, dilation: Shape, step: int, side: int, pad: Shape = (0, 0)) -> Tensor:
    """(batch, channels, *grid, side, side)."""
    down, across = dilation
    axis_steps = [(0, 1), (1, 1), (2, step * down), (2, 1), (3, step * across), (3, 1), (2, down), (3, across)]
    return primitives.window(
        image, (*image.shape[:2], *grid, side, side), axis_steps, (0, 0, -pad[0], -pad[1])
    ).with_checks(6, 7)


def _transformed(
    squares: Tensor, results: tuple[Scalar, ...], inner: int, shape: Shape, place: Callable[[Tensor], Tensor]
) -> Tensor:
    """Transforms the squares in the last two axes into the view `place` of a new tensor, which ends in squares too."""
    loop = Loop(shape=squares.shape[:-2], operands=_square(squares), results=results, inner=inner)
    result = Value(shape, loop).whole()
    loop.targets = _square(place(result))
    return result


def convolve(x: Tensor, weights: Tensor, sliding: Sliding, size: Shape, groups: int, side: int) -> Tensor:
    batch, (filters, channels, kernel, _) = x.shape[0], weights.shape
    to_input, to_filter, to_output = transforms(side, kernel)
    step, points, width = side - kernel + 1, side * side, filters // groups
    grid = _grid(size, sliding.dilation, step)
    # Only the layout differs: a few tiles stay in their core's cache, while many are best streamed point by point.
    at = 0 if hint(batch * math.prod(grid)) >= MANY_TILES else 6

    def stack(planes: int) -> Shape:
        shape = (batch, planes, *grid)
        return (*shape[:at], points, *shape[at:])

    def points_last(stacked: Tensor) -> Tensor:
        return stacked.transpose(*(axis for axis in range(7) if axis != at), at)

    def as_squares(stacked: Tensor) -> Tensor:
        return points_last(stacked).split(6, side, side)

    tiles = _tiles(x, grid, sliding.dilation, step, side, sliding.pad)
    inputs = points_last(_transformed(tiles, to_input, 1, stack(x.shape[1]), as_squares))
    taps = _transformed(
        weights, to_filter, 0, (points, filters, channels), lambda t: t.transpose(1, 2, 0).split(2, side, side)
    )
    shape, rows = (points, groups, batch, *grid, width, channels), [(axis, 1) for axis in (0, 2, 3, 4, 5)]
    products = primitives.contract(
        inputs.view(shape, [(6, 1), (1, channels), *rows, BROADCAST, (1, 1)]),
        taps.view(shape, [(0, 1), (1, width), *[BROADCAST] * len(rows), (1, 1), (2, 1)]),
        groups=2,
        axes=1,
        shape=stack(filters),
        place=lambda result: points_last(result).view(shape[:-1], [(6, 1), (1, width), *rows, (1, 1)]),
    )
    return _transformed(
        as_squares(products),
        to_output,
        1,
        (batch, filters, *size),
        lambda y: _tiles(y, grid, sliding.dilation, step, step),
    )


def weight_gradient(x: Tensor, dy: Tensor, sliding: Sliding, groups: int, side: int) -> Tensor:
    """A convolution of each tile of x with the tile of dy as its filter, summed before the last transform."""
    (batch, filters), kernel, channels = dy.shape[:2], sliding.kernel[0], x.shape[1] // groups
    step, points, width = side - kernel + 1, side * side, filters // groups
    to_input, to_filter, to_output = transforms(side, step)
    grid = _grid(dy.shape[2:], sliding.dilation, step)
    count = batch * math.prod(grid)

    def as_squares(listed: Tensor) -> Tensor:
        return listed.split(1, batch, *grid).transpose(1, 6, 2, 3, 4, 5, 0).split(6, side, side)

    tiles = _tiles(x, grid, sliding.dilation, step, side, sliding.pad)
    inputs = _transformed(tiles, to_input, 1, (points, count, x.shape[1]), as_squares)
    taps = _transformed(
        _tiles(dy, grid, sliding.dilation, step, step), to_filter, 1, (points, count, filters), as_squares
    )
    _, blocks, length = choose_blocks((count,), points * filters * channels)
    shape = (points, blocks, groups, width, channels, length)
    partial = primitives.contract(
        taps.view(shape, [(0, 1), (1, length), (2, width), (2, 1), BROADCAST, (1, 1)]),
        inputs.view(shape, [(0, 1), (1, length), (2, channels), BROADCAST, (2, 1), (1, 1)]),
        groups=3,
        axes=1,
        shape=(*shape[:2], filters, channels),
        place=lambda result: result.split(2, groups, width),
    )
    products = (partial if blocks == 1 else total(partial, [1])).at(1, 0).transpose(1, 2, 0).split(2, side, side)
    return _transformed(products, to_output, 1, (filters, channels, kernel, kernel), lambda weights: weights)
