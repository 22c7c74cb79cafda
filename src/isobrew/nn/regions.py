"""Pooling over regions of interest, and its gradients.

The data decide how large a bin is, but a kernel's loops follow from shapes alone. So max pooling reads each bin's
maximum from a table of the maxima of blocks, and average pooling goes over the whole map and adds what lies in the bin.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.lookups import map_with_lookups
from isobrew.ir.primitives import coordinate, integers, merged, number, reshape
from isobrew.ir.scalar import FLOAT_MAX, Scalar, constant, from_bits, maximum, minimum, select, sign, to_float, to_int
from isobrew.ir.tensor import Shape, Tensor

from .shapes import EXACT_INTEGERS

Edges = Callable[[Scalar, Scalar, Scalar, int], tuple[Scalar, Scalar]]
GROWTH = 4  # a block is this many times as long as those of the level below


def _truncated(x: Scalar) -> Scalar:
    return to_float(to_int(x))


def floor_index(x: Scalar) -> Scalar:
    return _truncated(x) - to_float(_truncated(x) > x)


def ceil_index(x: Scalar) -> Scalar:
    return _truncated(x) + to_float(_truncated(x) < x)


def round_index(x: Scalar) -> Scalar:
    """Halves go away from zero."""
    return _truncated(x) + select(abs(x - _truncated(x)) >= 0.5, sign(x), 0.0)


def rounded_edges(scale: float, first: Scalar, last: Scalar, index: Scalar, bins: int) -> tuple[Scalar, Scalar]:
    """Fast R-CNN's bins along one axis of a region: where one starts, and where it has ended."""
    start = round_index(first * scale)
    length = maximum(round_index(last * scale) - start + 1, 1.0) / bins
    return start + floor_index(index * length), start + ceil_index((index + 1) * length)


def region_bins(edges: Edges, columns: Sequence[Tensor], size: Shape, grid: Shape) -> list[Tensor]:
    """Each bin's image, top, bottom, left and right, cut to the map. They broadcast to (R, 1, *grid)."""
    image, x1, y1, x2, y2 = columns

    def cut(bins: int, first: Scalar, last: Scalar, index: Scalar, size: Scalar) -> list[Scalar]:
        return [minimum(maximum(edge, 0.0), from_bits(size)) for edge in edges(first, last, to_float(index), bins)]

    found = [image]
    for ends, shape, extent in zip([(y1, y2), (x1, x2)], [(grid[0], 1), grid[1:]], size, strict=True):
        found += primitives.map_many(functools.partial(cut, shape[0]), *ends, coordinate(shape, 0), number(extent))
    return found


def _first_maximum(*pairs: Scalar) -> list[Scalar]:
    """Of values and their pixels, given in turn: the largest, passing over NaN, and the first pixel that holds it."""
    best, chosen = constant(-FLOAT_MAX), constant(-1.0)
    for value, pixel in zip(pairs[::2], pairs[1::2], strict=True):
        wins = (value > best) | (value.equals(best) & (pixel < chosen))
        best, chosen = select(value > best, value, best), select(wins, pixel, chosen)
    return [best, chosen]


def _block_sides(extent: int) -> list[int]:
    """Enough of them that GROWTH blocks of one side cover any run of pixels."""
    return [1, *itertools.takewhile(lambda side: side < extent, (GROWTH**k for k in itertools.count(1)))]


def _levels(pixels: list[Tensor], axis: int) -> list[list[Tensor]]:
    """For each block side, the `_first_maximum` of the block that starts at each pixel and runs along the axis."""
    shape, levels = pixels[0].shape, [pixels]
    for side in _block_sides(shape[axis])[:-1]:
        shifts = ([-k * side if other == axis else 0 for other in range(4)] for k in range(GROWTH))
        blocks = (primitives.pad(t, shift, shape, -math.inf) for shift in shifts for t in levels[-1])
        levels.append(primitives.map_many(_first_maximum, *blocks, inner=1))
    return levels


def _stacked(planes: Sequence[Tensor]) -> Tensor:
    """Arrays of shape (N, C, H, W) as one of shape (array * N * H * W, C, 1, 1)."""
    batch, channels, height, width = planes[0].shape
    sizes = len(planes), batch, height, width

    def place(index: int, table: Tensor) -> Tensor:
        return table.split(0, *sizes).at(0, index).transpose(0, 3, 1, 2)

    places = [functools.partial(place, index) for index in range(len(planes))]
    return primitives.assemble((math.prod(sizes), channels, 1, 1), planes, places)


def _cover(sides: list[int], start: Scalar, end: Scalar) -> list[Scalar]:
    """The level of the blocks that cover a run, and where each of them starts. They may overlap."""
    level = side = constant(0.0)
    for index, length in enumerate(sides):
        fits = end - start >= length
        level, side = select(fits, index, level), select(fits, length, side)
    return [level, *(minimum(start + k * side, end - side) for k in range(GROWTH))]


def _add_if_inside(total: Scalar, term: Scalar, *elements: Scalar) -> list[Scalar]:
    image, top, bottom, left, right, n, row, column = *map(to_int, elements[:5]), *elements[5:]
    inside = n.equals(image) & (row >= top) & (row < bottom) & (column >= left) & (column < right)
    return [select(inside, total + term, total)]


def _per_pixel(amount: Scalar, top: Scalar, bottom: Scalar, left: Scalar, right: Scalar) -> Scalar:
    return select((bottom > top) & (right > left), amount / ((bottom - top) * (right - left)), 0.0)


def region_max_pool(x: Tensor, bins: Sequence[Tensor]) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Each bin's maximum, or 0, and the function from dy to dx. The bins are image, top, bottom, left and right."""
    image, top, bottom, left, right = bins
    batch, _, height, width = x.shape
    require(batch * height * width <= EXACT_INTEGERS, f"its features of shape {x.shape} have too many pixels")
    numbered = integers(x.shape, (height * width, 0, width, 1))
    pixels = primitives.map_many(lambda x, pixel: [x, to_float(pixel)], x, numbered, inner=1)
    levels = [level for across in _levels(pixels, 3) for level in _levels(across, 2)]
    row_sides, column_sides = _block_sides(height), _block_sides(width)
    rows = primitives.map_many(functools.partial(_cover, row_sides), top, bottom)
    columns = primitives.map_many(functools.partial(_cover, column_sides), left, right)

    def look_up(read: Callable[[Scalar], Scalar], *elements: Scalar) -> list[Scalar]:
        batch, height, width, image, row_level, *rest = elements
        rows, (column_level, *columns) = rest[:GROWTH], rest[GROWTH:]
        plane = to_int(column_level * len(row_sides) + row_level) * batch + to_int(image)
        return [read((plane * height + to_int(r)) * width + to_int(c)) for r in rows for c in columns]

    def pooled(read: Callable[[Scalar], Scalar], *elements: Scalar) -> list[Scalar]:
        blocks = look_up(read, *elements)
        return [functools.reduce(lambda best, v: select(v > best, v, best), blocks, constant(-FLOAT_MAX))]

    operands = [*(integers((), (), n) for n in (batch, height, width)), image, *rows, *columns]
    values, places = (_stacked(planes) for planes in zip(*levels, strict=True))
    is_filled = primitives.map(lambda t, b, le, r: to_float((b > t) & (r > le)), top, bottom, left, right)

    def first_pixel(is_filled: Scalar, *pairs: Scalar) -> Scalar:
        return select(is_filled > 0, _first_maximum(*pairs)[1], -1.0)

    def gradient(dy: Tensor) -> Tensor:
        blocks = [map_with_lookups(look_up, t, 0, *operands, inner=1) for t in (values, places)]
        chosen = primitives.map(first_pixel, is_filled, *itertools.chain.from_iterable(zip(*blocks, strict=True)))
        dy, chosen = (merged(t.transpose(0, 2, 3, 1), 0, 3) for t in (dy, chosen))
        dx = primitives.scatter_add(dy, 0, chosen, batch * height * width)
        return dx.split(0, batch, height, width).transpose(0, 3, 1, 2)

    (y,) = map_with_lookups(pooled, values, 0, *operands, inner=1)
    return primitives.map(lambda y, is_filled: select(is_filled > 0, y, 0.0), y, is_filled), gradient


def region_average_pool(x: Tensor, bins: Sequence[Tensor]) -> Tensor:
    """Each bin's mean, or 0. The bins have shape (regions, channels): each channel has one of its own."""
    spanned = (*bins[0].shape, x.shape[0], *x.shape[2:])
    pixels = [coordinate(spanned, axis) for axis in (2, 3, 4)]
    operands = x.transpose(1, 0, 2, 3), *(t.broadcast(spanned, 0) for t in bins), *pixels
    (totals,) = primitives.fold(_add_if_inside, [0.0], *operands, axes=3, inner=1)
    return primitives.map(_per_pixel, totals, *bins[1:])


def region_average_gradient(dy: Tensor, bins: Sequence[Tensor], image: Shape) -> Tensor:
    shares = primitives.map(_per_pixel, reshape(dy, bins[0].shape), *bins[1:])
    spanned = (*image, bins[0].shape[0])
    operands = [t.arranged(spanned, (None, 1, None, None, 0)) for t in (shares, *bins)]
    pixels = [coordinate(spanned, axis) for axis in (0, 2, 3)]
    return primitives.fold(_add_if_inside, [0.0], *operands, *pixels, axes=1, inner=1)[0]
