"""Kernels as devices receive them: a spec to compile once, and the numbers and memory to call it with.

A spec holds no size, so one compiled kernel serves any batch and image size.
"""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from isobrew.ir.extent import hint, hints, stays_equal
from isobrew.ir.scalar import Scalar
from isobrew.ir.types import FLOAT32, Array, DType


class NumberRef(NamedTuple):
    """Stands for `Kernel.numbers[position]`, which is passed at launch."""

    position: int


class TableRef(NamedTuple):
    """Stands for `Kernel.tables[position]`: the offsets along several axes that no single stride describes."""

    position: int
    tag: str = "table"  # tuples compare by content, and this must never equal a NumberRef


Number = int | NumberRef  # an int, 0 or 1, is compiled into the kernel
Stride = Number | TableRef
Axes = tuple[tuple[int, int], ...]  # (extent, stride), outermost first


class Region(NamedTuple):
    """Where a value's memory starts, counted in its own elements."""

    buffer: Hashable
    start: int
    dtype: DType = FLOAT32


class BoundsCheck(NamedTuple):
    """A bounds check: 0 <= offset + indices . strides < limit."""

    stride_set: int
    offset: Number
    limit: Number


class Access(NamedTuple):
    """The element at offset + indices . strides in a region, or with no region that integer itself."""

    region: int | None
    stride_set: int
    offset: Number
    checks: tuple[int, ...]  # if one fails, a load gives `fill` and a store is dropped
    fill: Scalar
    lookup: tuple[Number, Number] | None  # the stride and the limit of an index that comes from data


class BlockFactors(NamedTuple):
    """The factors of a contraction over blocks, for a device that reads them where they lie."""

    parts: tuple[tuple[Number, ...], ...]  # the extents of its groups, rows, columns, blocks, and of one block
    stride_sets: tuple[tuple[Number, ...], ...]  # along all of those
    checks: tuple[BoundsCheck, ...]
    left: Access
    right: Access
    units: Access
    length: int  # of a block
    across: tuple[bool, bool]  # as in `BlockProduct`
    on_right: bool


class KernelSpec(NamedTuple):
    """All that a kernel's code depends on. The last of `extents` is the most nearly contiguous axis.

    A stride set has a stride for each of `extents` and then of `depth`. Accesses and checks name theirs by
    position, so that those with the same strides share their index arithmetic. A contraction's extents are its
    groups, rows and columns, and its sum is state 0.
    """

    extents: tuple[Number, ...]
    depth: tuple[Number, ...]
    stride_sets: tuple[tuple[Stride, ...], ...]
    checks: tuple[BoundsCheck, ...]
    loads: tuple[tuple[int, Access], ...]  # by operand number
    states: tuple[tuple[int, Scalar, Scalar], ...]  # number, initial value, step
    stores: tuple[tuple[Access, Scalar], ...]
    scatter: tuple[Access, Scalar, Scalar] | None  # target, index, value
    condition: Scalar | None  # a scatter that has one steps for as long as it holds
    number_count: int
    region_types: tuple[DType, ...]
    table_count: int
    merges: tuple[Scalar, ...] = ()  # one for each state, if those are reductions along the last extent as in `Rows`
    length: int = 0  # of those reductions, if they are `ShortRows`
    box: int = 0  # the pixels in a box of `BoxRows`, whose extents are boxes, pixels and a row's length
    factors: BlockFactors | None = None  # of a `BlockProduct`, whose extents are groups, rows, runs and their length

    @property
    def stored(self) -> list[Access]:
        return [self.scatter[0]] if self.scatter else [access for access, _ in self.stores]


class Factor(NamedTuple):
    region: Region
    offset: int
    groups: Axes
    rows: Axes = ()
    depth: Axes = ()


class BlockUnits(NamedTuple):
    """The units of a contraction over blocks. Its factors are words of two wholes, and its depth counts words."""

    factor: Factor  # its depth counts blocks. On the right, each group is laid out as (panels, blocks, width).
    words: int  # in a block
    on_right: bool


class Matmul(NamedTuple):
    """A contraction's factors. Each group of the right one is laid out as (panels, depth, width)."""

    left: Factor
    right: Factor
    depth: int
    width: int
    pitch: int = 0  # unless 0, the right factor is plain rows so far apart instead
    units: BlockUnits | None = None

    @property
    def is_integer(self) -> bool:
        return self.right.region.dtype.kind == "i" and not self.units

    @property
    def factors(self) -> list[Factor]:
        return [self.left, self.right, *([self.units.factor] if self.units else [])]


class Slices(NamedTuple):
    """Marks a kernel as slice 0 of `number`. The arguments of slice i are first + i * (second - first)."""

    number: int
    second: "Kernel"
    follows: bool  # whether it continues the pipeline of the kernel before it
    strand: int | None = None  # if the slices are a scan's steps, which run in order. Strands are independent.
    bands: tuple["Kernel", ...] = ()  # every slice, if they differ in ways that are not linear


class Span(NamedTuple):
    """Bytes of an arena. In any other buffer all spans start at 0, so that they count as overlapping."""

    buffer: Hashable
    start: int
    end: int


class Footprint(NamedTuple):
    reads: tuple[Span, ...]
    writes: tuple[Span, ...]


class Kernel(NamedTuple):
    spec: KernelSpec
    numbers: tuple[int, ...]
    regions: tuple[Region, ...]
    tables: tuple[Axes, ...]
    matmul: Matmul | None
    slices: Slices | None = None  # but for a scan's, only for a device that has `Cores`
    footprint: Footprint | None = None  # for a device that runs kernels side by side, unless sizes are symbolic

    def value(self, number: Number) -> int:
        return number if isinstance(number, int) else self.numbers[number.position]

    @property
    def extents(self) -> list[int]:
        return [self.value(extent) for extent in self.spec.extents]

    @property
    def is_contraction(self) -> bool:
        return bool(self.matmul or self.spec.factors)

    @property
    def buffers(self) -> set[Hashable]:
        factors = [factor.region for factor in self.matmul.factors] if self.matmul else []
        return {region.buffer for region in (*self.regions, *factors)}

    @property
    def outputs(self) -> int:
        """The positions of all its slices."""
        if self.slices and self.slices.bands:
            return sum(band.outputs for band in self.slices.bands)
        return math.prod(self.extents) * (self.slices.number if self.slices else 1)

    @property
    def steps(self) -> int:
        """How often each output's fold or sum steps."""
        return self.matmul.depth if self.matmul else math.prod(self.value(extent) for extent in self.spec.depth)


def at_present_sizes(kernel: Kernel) -> Kernel:
    """With an int for each symbolic number."""

    def region(old: Region) -> Region:
        return old._replace(start=hint(old.start))

    def axes(old: Axes) -> Axes:
        return tuple((hint(extent), hint(stride)) for extent, stride in old)

    def factor(old: Factor) -> Factor:
        return Factor(region(old.region), hint(old.offset), *map(axes, old[2:]))

    if matmul := kernel.matmul:
        left, right, depth, width, pitch, units = matmul
        units = units._replace(factor=factor(units.factor)) if units else None
        matmul = Matmul(factor(left), factor(right), hint(depth), hint(width), pitch, units)
    regions, tables = tuple(map(region, kernel.regions)), tuple(map(axes, kernel.tables))
    return Kernel(kernel.spec, hints(kernel.numbers), regions, tables, matmul)


def in_pipelines(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """The kernels of each pipeline together, and each unsliced kernel alone."""
    pipelines: list[list[Kernel]] = []
    for kernel in kernels:
        if not (kernel.slices and kernel.slices.follows):
            pipelines.append([])
        pipelines[-1].append(kernel)
    return pipelines


def merged_axes(extents: Sequence[int], strides: Sequence[int]) -> Axes:
    """The same sequence of offsets in the fewest axes."""
    axes: list[tuple[int, int]] = []
    for extent, stride in zip(extents, strides, strict=True):
        if extent == 1:
            continue
        if axes and stays_equal(axes[-1][1], extent * stride):
            extent *= axes.pop()[0]
        axes.append((extent, stride))
    return tuple(axes)


def offset_table(axes: Axes) -> Array:
    """The offset of each position of the axes, in row-major order."""
    lines = (np.arange(extent, dtype=np.int32) * stride for extent, stride in axes)
    return np.ravel(functools.reduce(np.add.outer, lines, np.zeros((), np.int32)))
