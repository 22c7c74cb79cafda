"""Pooling over regions of interest: Fast R-CNN's ROIPooling and R-FCN's PSROIPooling.

The data decide how large a bin is, but a kernel's loops follow from shapes alone. So ROIPooling reads each bin's
maximum from a table of the maxima of blocks, and PSROIPooling goes over the whole map and adds what lies in the bin.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter, register
from isobrew.ir import primitives
from isobrew.ir.lookups import map_with_lookups
from isobrew.ir.primitives import coordinate, integers, merged, number, reshape
from isobrew.ir.scalar import FLOAT_MAX, Scalar, constant, from_bits, maximum, minimum, select, sign, to_float, to_int
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.shapes import EXACT_INTEGERS, count

ROI = 5  # image, x1, y1, x2, y2
GROWTH = 4  # a block is this many times as long as those of the level below


def _truncated(x: Scalar) -> Scalar:
    return to_float(to_int(x))


def _floor(x: Scalar) -> Scalar:
    return _truncated(x) - to_float(_truncated(x) > x)


def _ceiling(x: Scalar) -> Scalar:
    return _truncated(x) + to_float(_truncated(x) < x)


def _rounded(x: Scalar) -> Scalar:
    """Halves go away from zero."""
    return _truncated(x) + select(abs(x - _truncated(x)) >= 0.5, sign(x), 0.0)


class RegionPooling(DeviceLayer):
    """The bottoms are the features and the regions, which get no gradient."""

    bottom_count, works_in_place = (2, 2), False
    grid: Shape  # rows and columns of bins

    def edges(self, first: Scalar, last: Scalar, index: Scalar, bins: int) -> tuple[Scalar, Scalar]:
        """Along one axis of a region: where a bin starts, and where it has ended."""
        raise NotImplementedError

    def bins(self, call: Call) -> list[Tensor]:
        """Each bin's image, top, bottom, left and right, cut to the map. They broadcast to (R, 1, *grid)."""
        x, rois = call.bottoms
        require(x.ndim == 4 and x.size, f"its features have shape {x.shape}, but must have 4 axes and not be empty")
        require(rois.ndim > 1 and count(rois.shape, 1) == ROI, f"its regions have shape {rois.shape}, not (R, {ROI})")
        call.check_indices(1, x.shape[0], "image index", every=ROI)
        rows = reshape(rois, (rois.shape[0], ROI, 1, 1))
        image, x1, y1, x2, y2 = (rows.part(1, k, 1) for k in range(ROI))

        def cut(bins: int, first: Scalar, last: Scalar, index: Scalar, size: Scalar) -> list[Scalar]:
            edges = self.edges(first, last, to_float(index), bins)
            return [minimum(maximum(edge, 0.0), from_bits(size)) for edge in edges]

        found = [image]
        for ends, shape, size in zip(
            [(y1, y2), (x1, x2)], [(self.grid[0], 1), self.grid[1:]], x.shape[2:], strict=True
        ):
            found += primitives.map_many(functools.partial(cut, shape[0]), *ends, coordinate(shape, 0), number(size))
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


@register("ROIPooling")
class ROIPooling(RegionPooling):
    """The maximum of each of a region's pooled_h by pooled_w bins, or 0 for an empty bin."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.roi_pooling_param
        self.grid, self.scale = (settings.pooled_h, settings.pooled_w), settings.spatial_scale
        require(all(self.grid), "pooled_h and pooled_w must be given and positive")
        return ()

    def edges(self, first: Scalar, last: Scalar, index: Scalar, bins: int) -> tuple[Scalar, Scalar]:
        start = _rounded(first * self.scale)
        length = maximum(_rounded(last * self.scale) - start + 1, 1.0) / bins
        return start + _floor(index * length), start + _ceiling((index + 1) * length)

    def forward(self, call: Call) -> Sequence[Tensor]:
        image, top, bottom, left, right = self.bins(call)
        x = call.bottoms[0]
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
        call.saved["blocks"] = lambda: [map_with_lookups(look_up, t, 0, *operands, inner=1) for t in (values, places)]
        call.saved["is_filled"] = is_filled
        (y,) = map_with_lookups(pooled, values, 0, *operands, inner=1)
        return [primitives.map(lambda y, is_filled: select(is_filled > 0, y, 0.0), y, is_filled)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        def first_pixel(is_filled: Scalar, *pairs: Scalar) -> Scalar:
            return select(is_filled > 0, _first_maximum(*pairs)[1], -1.0)

        pairs = itertools.chain.from_iterable(zip(*call.saved["blocks"](), strict=True))
        chosen = primitives.map(first_pixel, call.saved["is_filled"], *pairs)
        batch, _, height, width = call.bottoms[0].shape
        dy, pixels = (merged(t.transpose(0, 2, 3, 1), 0, 3) for t in (top_diffs[0], chosen))
        dx = primitives.scatter_add(dy, 0, pixels, batch * height * width)
        return [dx.split(0, batch, height, width).transpose(0, 3, 1, 2)]


def _add_if_inside(total: Scalar, term: Scalar, *elements: Scalar) -> list[Scalar]:
    image, top, bottom, left, right, n, row, column = *map(to_int, elements[:5]), *elements[5:]
    inside = n.equals(image) & (row >= top) & (row < bottom) & (column >= left) & (column < right)
    return [select(inside, total + term, total)]


def _per_pixel(amount: Scalar, top: Scalar, bottom: Scalar, left: Scalar, right: Scalar) -> Scalar:
    return select((bottom > top) & (right > left), amount / ((bottom - top) * (right - left)), 0.0)


@register("PSROIPooling")
class PSROIPooling(RegionPooling):
    """Output (c, i, j) is the mean of channel (c * group_size + i) * group_size + j over bin (i, j), or 0."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.psroi_pooling_param
        for field in "spatial_scale", "output_dim", "group_size":
            require(getattr(settings, field) > 0, f"{field} must be given and positive")
        self.grid, self.scale, self.outputs = (settings.group_size,) * 2, settings.spatial_scale, settings.output_dim
        return ()

    def edges(self, first: Scalar, last: Scalar, index: Scalar, bins: int) -> tuple[Scalar, Scalar]:
        start = _rounded(first) * self.scale
        length = maximum((_rounded(last) + 1) * self.scale - start, 0.1) / bins
        return _floor(start + index * length), _ceiling(start + (index + 1) * length)

    def forward(self, call: Call) -> Sequence[Tensor]:
        bins, (x, rois), channels = self.bins(call), call.bottoms, self.outputs * count(self.grid)
        require(x.shape[1] == channels, f"its features have shape {x.shape}, but must have {channels} channels")
        shape = (rois.shape[0], self.outputs, *self.grid)
        bins = call.saved["bins"] = [merged(t.broadcast(shape), 1, 3) for t in bins]  # one for each channel
        spanned = (shape[0], channels, x.shape[0], *x.shape[2:])
        pixels = [coordinate(spanned, axis) for axis in (2, 3, 4)]
        operands = x.transpose(1, 0, 2, 3), *(t.broadcast(spanned, 0) for t in bins), *pixels
        (totals,) = primitives.fold(_add_if_inside, [0.0], *operands, axes=3, inner=1)
        return [reshape(primitives.map(_per_pixel, totals, *bins[1:]), shape)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x, rois), bins = call.bottoms, call.saved["bins"]
        shares = primitives.map(_per_pixel, reshape(top_diffs[0], bins[0].shape), *bins[1:])
        spanned = (*x.shape, rois.shape[0])
        operands = [t.arranged(spanned, (None, 1, None, None, 0)) for t in (shares, *bins)]
        pixels = [coordinate(spanned, axis) for axis in (0, 2, 3)]
        return primitives.fold(_add_if_inside, [0.0], *operands, *pixels, axes=1, inner=1)
