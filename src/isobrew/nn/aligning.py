"""Mask R-CNN's pooling of regions: each bin is the mean or the maximum of a grid of bilinear samples."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from isobrew.ir import primitives
from isobrew.ir.functions import ceil, floor
from isobrew.ir.primitives import coordinate, integers
from isobrew.ir.scalar import Scalar, constant, fma, is_finite, maximum, minimum, select, to_float, to_int
from isobrew.ir.sequential import Reader, Step, repeat_while
from isobrew.ir.tensor import Shape, Tensor


class _Run(NamedTuple):
    """A bin's samples along one axis. Those before `first` and from `end` on are known to miss the image."""

    start: Scalar
    length: Scalar
    samples: Scalar
    first: Scalar
    end: Scalar
    extent: Scalar

    def taps(self, turn: Scalar) -> tuple[Scalar, list[tuple[Scalar, Scalar]]]:
        """Whether a sample is within a pixel of the image, and its two pixels with their weights."""
        place = self.start + (self.first + to_float(turn) + 0.5) * self.length / self.samples
        held = minimum(maximum(place, 0.0), self.extent - 1)
        low, share = to_int(held), held - floor(held)
        high = minimum(low + 1, to_int(self.extent) - 1)
        return (place >= -1) & (place <= self.extent), [(low, 1 - share), (high, share)]


class RegionAlignment(NamedTuple):
    grid: Shape  # rows and columns of bins
    scale: float  # from the regions' units to pixels
    samples: int  # along each axis of a bin, or 0 for as many as it has pixels
    from_centres: bool  # whether pixel i lies at i + 0.5. If not, a region is at least one pixel long.
    takes_maximum: bool

    def _run(self, bins: int, low: Scalar, high: Scalar, index: Scalar, extent: Scalar) -> _Run:
        low, high = (end * self.scale - 0.5 * self.from_centres for end in (low, high))
        length = (high - low if self.from_centres else maximum(high - low, 1.0)) / bins
        start, extent = low + to_float(index) * length, to_float(extent)
        if self.samples:
            return _Run(start, length, constant(self.samples), constant(0), constant(self.samples), extent)
        # Samples are over half a pixel apart, so skipping those far outside bounds the work, whatever the region.
        samples = select(is_finite(length) & (length > 0), ceil(length), 0.0)
        first = minimum(maximum(floor((-1 - start) * samples / length) - 1, 0.0), samples)
        return _Run(start, length, samples, first, minimum(first + (2 * extent + 8), samples), extent)

    def _step(self, _: Reader, read: Reader, down: Scalar, across: Scalar, so_far: Scalar, *given: Scalar) -> Step:
        image, channel, channels, *runs = given
        rows, columns = _Run(*runs[: len(runs) // 2]), _Run(*runs[len(runs) // 2 :])
        (in_height, row_taps), (in_width, column_taps) = rows.taps(down), columns.taps(across)
        plane, width = (image * channels + channel) * to_int(rows.extent), to_int(columns.extent)
        terms = [(a * b, read((plane + row) * width + column)) for row, a in row_taps for column, b in column_taps]
        last_row, last_column = (to_int(select(r.end > r.first, r.end - r.first, 0.0)) - 1 for r in (rows, columns))
        if self.takes_maximum:  # of the weighted corners, as ONNX defines it
            sample = select(in_height & in_width, functools.reduce(maximum, (a * b for a, b in terms)), 0.0)
            so_far = select((down | across).equals(0), sample, maximum(so_far, sample))
            skips = (rows.end - rows.first < rows.samples) | (columns.end - columns.first < columns.samples)
            result = select(skips, maximum(so_far, 0.0), so_far)
        else:
            added = functools.reduce(lambda total, term: fma(*term, total), terms, so_far)
            so_far = select(in_height & in_width, added, so_far)
            result = so_far / (rows.samples * columns.samples)
        ends_row = across.equals(last_column)
        entry = select(ends_row & down.equals(last_row), constant(0, "int"), -1)
        after = select(ends_row, down + 1, down), select(ends_row, 0, across + 1), so_far
        return Step((down <= last_row) & (across <= last_column), entry, result, after)

    def pool(self, x: Tensor, images: Tensor, corners: Sequence[Tensor]) -> Tensor:
        """The regions' int32 images and their x1, y1, x2 and y2 each have shape (regions, 1, 1, 1)."""
        runs = []
        for ends, shape, extent in (
            (corners[1::2], (self.grid[0], 1), x.shape[2]),
            (corners[::2], self.grid[1:], x.shape[3]),
        ):
            run = functools.partial(self._run, shape[0])
            runs += primitives.map_many(run, *ends, coordinate(shape, 0), integers((), (), extent))
        channels = coordinate((x.shape[1], 1, 1), 0), integers((), (), x.shape[1])
        return repeat_while(self._step, ("int", "int", "float"), 1, [x], images, *channels, *runs).at(4, 0)
