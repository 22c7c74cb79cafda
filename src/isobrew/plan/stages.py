"""Makes stages: loops in their final order, with a place for each value, lowered to kernels."""

import enum
import itertools
from dataclasses import dataclass
from typing import NamedTuple

from isobrew.ir.extent import hint
from isobrew.ir.nodes import Loop, values_read, values_written
from isobrew.ir.tensor import Value

from .aliasing import Aliasing
from .bands import BandFinder
from .block_lowering import lower_any
from .kernels import Footprint, Kernel, Region, Slices, Span
from .layout import PanelWidth
from .lowering import Location
from .memory import allocate
from .printing import PlanPrinter
from .scans import strands
from .slicing import Cores, Pipeline, Slicer
from .unrolling import unrolled


class Arena(enum.Enum):
    """Stands for a buffer that the device has yet to allocate."""

    SETUP = "setup"
    MAIN = "main"
    SCRATCH = "scratch"  # each thread has its own


class Work(NamedTuple):
    """What a profile says of a kernel."""

    serial: int
    bytes: int  # read and written, each once


@dataclass
class Stage:
    kernels: tuple[Kernel, ...]
    work: list[Work]
    arena_size: int  # in bytes
    scratch_size: int


def touched(loop: Loop) -> tuple[Value, ...]:
    return values_read(loop) + values_written(loop)


class StageBuilder:
    def __init__(
        self,
        aliasing: Aliasing,
        given: dict[Value, Region],
        kept: set[Value],
        panel_width: PanelWidth,
        printer: PlanPrinter,
    ) -> None:
        """The values that are `given` have their memory already, and those `kept` are needed after their stage."""
        self._aliasing, self._regions, self._kept, self._panel_width = aliasing, dict(given), kept, panel_width
        self._printer = printer
        self._scratch: dict[Value, Location] = {}

    def locate(self, value: Value) -> Location:
        if value in self._scratch:
            return self._scratch[value]
        root, offset, strides = self._aliasing[value]
        return Location(self._regions[root], offset, strides)

    def stage(
        self, loops: list[Loop], arena: Arena, cores: Cores | None, slices: bool = False, overlaps: bool = False
    ) -> Stage:
        """With `overlaps`, the kernels may run side by side as far as their footprints allow."""
        runs = [
            (scan, [unrolled(loop, self._aliasing[loop.targets[0].value].strides) for loop in run])
            for scan, run in itertools.groupby(loops, self._aliasing.scans.get)
        ]
        loops = [loop for _, run in runs for loop in run]
        self._printer.unrolling(arena.value, loops)
        pipelines: list[Pipeline] = []
        for scan, run in runs:
            if scan:
                pipelines.append(self._steps(run, scan.count))
            elif cores and slices:
                others = {self._root(value) for loop in set(loops).difference(run) for value in touched(loop)}
                given = run, self._aliasing, cores, self._kept | self._regions.keys() | others
                pipelines += Slicer(*given).pipelines(BandFinder(*given).pipelines())
            else:
                pipelines += [Pipeline({loop: 0}) for loop in run]
        if cores and slices:
            self._printer.slicing(arena.value, pipelines)
        uses = [self._unplaced(pipeline) for pipeline in pipelines]
        offsets, size = allocate(uses, self._kept, bool(cores and cores.threads > 1), overlaps)
        self._regions |= {root: _region(arena, offset, root) for root, offset in offsets.items()}
        scratch_size = max((self._place_scratch(pipeline) for pipeline in pipelines if pipeline.private), default=0)
        running = [(loop, pipeline) for pipeline in pipelines for loop in pipeline.axes if _has_work(loop)]
        work = [
            Work(loop.serial, sum(hint(value.size) * value.dtype.itemsize for value in touched(loop)))
            for loop, _ in running
        ]
        kernels = tuple([self._kernel(loop, pipeline) for loop, pipeline in running])
        if overlaps:
            footprints = (self._footprint(loop) for loop, _ in running)
            kernels = tuple(k._replace(footprint=each) for k, each in zip(kernels, footprints, strict=True))
        self._printer.kernels(arena.value, kernels, size, scratch_size)
        return Stage(kernels, work, size, scratch_size)

    def _root(self, value: Value) -> Value:
        return self._aliasing[value].root

    def _footprint(self, loop: Loop) -> Footprint:
        def span(value: Value) -> Span:
            root = self._root(value)
            buffer, start, dtype = self._regions[root]
            start = start * dtype.itemsize if isinstance(buffer, Arena) else 0
            return Span(buffer, start, start + max(root.size, 1) * dtype.itemsize)

        return Footprint(tuple(map(span, values_read(loop))), tuple(map(span, values_written(loop))))

    def _steps(self, body: list[Loop], count: int) -> Pipeline:
        parts = strands(list(filter(_has_work, body)), self._root)
        numbers = {loop: number for number, part in enumerate(parts) for loop in part}
        return Pipeline(dict.fromkeys([*numbers, *body], 0), count, strands=numbers)

    def _at_second_step(self, value: Value) -> Location:
        first = self.locate(value)
        return first._replace(offset=first.offset + self._aliasing.step_stride(value))

    def _unplaced(self, pipeline: Pipeline) -> list[Value]:
        """Slices overlap in time, so all of these are in use for the whole pipeline."""
        roots = dict.fromkeys(self._aliasing[value].root for loop in pipeline.axes for value in touched(loop))
        return [root for root in roots if root not in self._regions and root not in pipeline.private]

    def _place_scratch(self, pipeline: Pipeline) -> int:
        uses = [
            dict.fromkeys(pipeline.private[v].allocation for v in touched(loop) if v in pipeline.private)
            for loop in pipeline.axes
        ]
        offsets, size = allocate([list(allocations) for allocations in uses], set(), False)
        for value, strides, allocation, _ in pipeline.private.values():
            self._scratch[value] = Location(_region(Arena.SCRATCH, offsets[allocation], value), 0, strides)
        return size

    def _kernel(self, loop: Loop, pipeline: Pipeline) -> Kernel:
        if pipeline.count == 1:
            return lower_any(loop, self.locate, self._panel_width)
        bands: tuple[Kernel, ...] = ()
        if pipeline.spans:
            first, second, *_ = bands = tuple(self._band(loop, pipeline, index) for index in range(pipeline.count))
        elif pipeline.strands:
            first, second = (
                lower_any(loop, locate, self._panel_width) for locate in (self.locate, self._at_second_step)
            )
        else:
            first, second = (lower_any(pipeline.slice(loop, index), self.locate, self._panel_width) for index in (0, 1))
        assert bands or first.spec == second.spec
        follows = loop is not next(iter(pipeline.axes))
        return first._replace(slices=Slices(pipeline.count, second, follows, pipeline.strands.get(loop), bands))

    def _band(self, loop: Loop, pipeline: Pipeline, index: int) -> Kernel:
        def locate(value: Value) -> Location:
            found, buffer = self.locate(value), pipeline.private.get(value)
            return found._replace(offset=-buffer.starts[index]) if buffer else found

        return lower_any(pipeline.slice(loop, index), locate, self._panel_width)


def _region(arena: Arena, offset: int, value: Value) -> Region:
    return Region(arena, offset // value.dtype.itemsize, value.dtype)


def _has_work(loop: Loop) -> bool:
    return any(target.value.size for target in loop.targets) and 0 not in loop.shape
