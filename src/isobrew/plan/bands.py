"""Finds pipelines whose loops read overlapping windows, as a depthwise convolution reads the 1x1 one before it.

A slice is then a band of rows. Neighbouring bands both compute the rows that they share, each for itself, which pays
where that costs less than taking the whole value through memory.
"""

import math
from collections import Counter
from collections.abc import Container, Iterator
from typing import NamedTuple

from isobrew.ir.nodes import Contraction, Loop, values_read, values_written
from isobrew.ir.tensor import INTEGERS, Tensor, Value, reach, replaced

from .aliasing import Aliasing
from .slicing import BALANCE, MIN_SLICES, Cores, Pipeline, cut_sizes, cuttable_axes, slice_buffer

MAX_LOOPS = 8
MAX_BANDS = 64  # each is lowered by itself
FILL = 0.75  # of the cache, for what one loop touches in a band
# Costs, in the time of one product.
MEMORY = 16  # of writing an element beyond a core's cache and reading it again
OPERAND = 3  # of each load and store of a position
RELOAD = 4  # of reading again a weight that has left the cache
IDLE = 0.25  # the part of a slice's time for which a thread waits for the others at the end


class _Link(NamedTuple):
    """A value that one loop writes and only the next one reads, and which of its rows each position touches."""

    value: Value
    along: int  # the value's axis of rows
    writer: Loop
    axis: int  # the writer's
    written: int  # rows for each position of the writer
    step: int  # the reader's position p reads the rows from p * step + first to p * step + last
    first: int
    last: int

    @property
    def overlaps(self) -> bool:
        return self.last - self.first >= self.step

    def needed(self, reader: range) -> range:
        """The writer's positions for those of the reader: at least one, even if only padding is read."""
        extent = self.writer.shape[self.axis]
        start = min(max((reader.start * self.step + self.first) // self.written, 0), extent - 1)
        return range(start, max(min((reader[-1] * self.step + self.last) // self.written + 1, extent), start + 1))


class _Choice(NamedTuple):
    gain: float
    links: list[_Link]  # from the last loop backwards
    bands: int


def _rows(tensors: list[Tensor], axis: int) -> tuple[int, int, int, int] | None:
    """For views of one value: its axis, the step along that, and the first and last row at position 0."""
    (along, step), *others = {tensor.axis_steps[axis] for tensor in tensors}
    if others or step <= 0:
        return None
    spans = [[*reach(t.value.shape, replaced(t.shape, axis, 1), t.axis_steps, t.origin)][along] for t in tensors]
    return along, step, min(low for low, _, _ in spans), max(high for _, high, _ in spans)


def _is_plain(loop: Loop) -> bool:
    is_product = isinstance(loop, Contraction) and not loop.blocks
    return (is_product or type(loop) is Loop) and not loop.lookups and 0 not in loop.shape


def _work(loop: Loop) -> float:
    steps = math.prod(loop.depth)
    each = (
        steps + OPERAND if isinstance(loop, Contraction) else OPERAND * (steps * len(loop.reads()) + len(loop.targets))
    )
    return math.prod(loop.shape) * each


def _band(extent: int, index: int, count: int) -> range:
    return range(extent * index // count, extent * (index + 1) // count)


class BandFinder:
    def __init__(self, loops: list[Loop], aliasing: Aliasing, cores: Cores, lasting: Container[Value]) -> None:
        """`lasting` holds the values that are needed outside these loops."""
        self._loops, self._aliasing, self._cores, self._lasting = loops, aliasing, cores, lasting
        self._roots = {
            loop: {aliasing[value].root for value in values_read(loop) + values_written(loop)} for loop in loops
        }
        self._users = Counter(root for roots in self._roots.values() for root in roots)

    def pipelines(self) -> list[Pipeline]:
        """Runs of neighbouring loops, cut so as to gain most. Those without overlap are left to the `Slicer`."""
        totals, choices = [0.0], []  # for the loops before each position
        for end in range(len(self._loops)):
            options = [_Choice(0, [], 1), *self._choices(end)]
            choices.append(best := max(options, key=lambda choice: totals[end - len(choice.links)] + choice.gain))
            totals.append(totals[end - len(best.links)] + best.gain)
        found, end = [], len(self._loops) - 1
        while end >= 0:
            if any(link.overlaps for link in choices[end].links):
                found.append(self._pipeline(self._loops[end], choices[end]))
            end -= 1 + len(choices[end].links)
        return found

    def _links(self, end: int, axis: int) -> Iterator[_Link]:
        last = self._loops[end]
        written = {self._aliasing[value].root for value in values_written(last)}
        for position in range(end, max(end - MAX_LOOPS + 1, 0), -1):
            writer, reader = self._loops[position - 1 : position + 1]
            if written & self._roots[writer] or not (link := self._link(writer, reader, axis)):
                return
            yield link
            axis = link.axis

    def _link(self, writer: Loop, reader: Loop, axis: int) -> _Link | None:
        value, *others = values_written(writer)
        if others or not _is_plain(writer) or value in self._lasting or self._users[value] != 2:
            return None
        # Also through a reshape, which would have its own strides.
        reads = [t for t in reader.reads() if t.value is not INTEGERS and self._aliasing[t.value].root is value]
        if not reads or any(tensor.value is not value for tensor in reads):
            return None
        if isinstance(reader, Contraction) and reader.right.value is value:  # its layout is fixed
            return None
        if not (read := _rows(reads, axis)):
            return None
        for own in cuttable_axes(writer, self._aliasing):
            stored = _rows(list(writer.targets), own)
            if stored and stored == (read[0], stored[1], 0, stored[1] - 1):
                return _Link(value, read[0], writer, own, stored[1], *read[1:])
        return None

    def _saving(self, value: Value) -> float:
        return MEMORY * max(value.size - self._cores.threads * self._cores.cache // 2, 0)

    def _choices(self, end: int) -> Iterator[_Choice]:
        """The ways to cut this loop, and some before it, along its outermost axis."""
        last, (threads, cache) = self._loops[end], self._cores
        if not _is_plain(last) or not (axes := cuttable_axes(last, self._aliasing)):
            return
        extent, links = last.shape[axes[0]], [*self._links(end, axes[0])]
        if not any(self._saving(link.value) for link in links) or extent < BALANCE * threads * -(-extent // threads):
            return
        members = [(last, axes[0]), *((link.writer, link.axis) for link in links)]
        costs = [(_work(loop), *cut_sizes(loop, axis), loop.shape[axis]) for loop, axis in members]
        for count in range(MIN_SLICES * threads, min(extent, MAX_BANDS) + 1, threads):
            height, gain = -(-extent // count), 0.0
            span = range((extent - height) // 2, (extent + height) // 2)  # the tallest band, in the middle
            shares = height * count / extent  # how much more than its due that band has
            for depth, (work, cut, whole, positions) in enumerate(costs):
                if depth:
                    span = links[depth - 1].needed(span)
                    gain += self._saving(links[depth - 1].value)
                if cut * len(span) > FILL * cache * positions:
                    break
                gain -= work * max(len(span) / positions - shares / count, 0) * (count - 1)
                gain -= work * IDLE * (threads - 1) / count + RELOAD * whole * count * (4 * whole > cache)
                if depth:
                    yield _Choice(gain, links[:depth], count)

    def _pipeline(self, last: Loop, choice: _Choice) -> Pipeline:
        axis = cuttable_axes(last, self._aliasing)[0]
        spans = [_band(last.shape[axis], index, choice.bands) for index in range(choice.bands)]
        pipeline = Pipeline({last: axis}, choice.bands, spans={last: spans})
        for link in choice.links:
            pipeline.spans[link.writer] = spans = [link.needed(span) for span in spans]
            pipeline.axes = {link.writer: link.axis} | pipeline.axes
            strides, rows = self._aliasing[link.value].strides, max(map(len, spans)) * link.written
            buffer = slice_buffer(link.value, strides, link.along, rows)
            starts = tuple(span.start * link.written * buffer.strides[link.along] for span in spans)
            pipeline.private[link.value] = buffer._replace(value=link.value, starts=starts)
        return pipeline
