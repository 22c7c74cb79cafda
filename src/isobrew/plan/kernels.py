"""Kernels as devices receive them: a form to compile once, and the numbers and memory to call it with.

A form holds no size, so one compiled kernel serves any batch and image size.
"""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from isobrew.ir.scalar import Scalar
from isobrew.ir.types import Array

# In a form, a number is "0", "1" or an argument: "n7" is numbers[7]. In a walk, "t2" is tables[2].
Number = str
Axes = tuple[tuple[int, int], ...]  # (extent, stride), outermost first


class Region(NamedTuple):
    """Where a value's memory starts."""

    buffer: Hashable
    start: int


class Check(NamedTuple):
    """0 <= offset + walk < limit."""

    walk: int
    offset: Number
    limit: Number


class Access(NamedTuple):
    """The element at offset + walk in a region, or with no region that integer itself."""

    region: int | None
    walk: int
    offset: Number
    checks: tuple[int, ...]  # if one fails, a load gives `fill` and a store is dropped
    fill: Scalar
    lookup: tuple[Number, Number] | None  # the stride and the limit of an index that comes from data


class Form(NamedTuple):
    """The last of `extents` is the axis along which memory is most nearly contiguous.

    A walk holds a stride for each of `extents` and then of `depth`. A contraction's extents are its groups,
    rows and columns, and its sum is state 0.
    """

    extents: tuple[Number, ...]
    depth: tuple[Number, ...]
    walks: tuple[tuple[Number, ...], ...]
    checks: tuple[Check, ...]
    loads: tuple[tuple[int, Access], ...]  # by operand number
    states: tuple[tuple[int, Scalar, Scalar], ...]  # number, initial value, step
    stores: tuple[tuple[Access, Scalar], ...]
    scatter: tuple[Access, Scalar, Scalar] | None  # target, index, value
    number_count: int
    region_count: int
    table_count: int


class Factor(NamedTuple):
    region: Region
    offset: int
    groups: Axes
    rows: Axes = ()
    depth: Axes = ()


class Product(NamedTuple):
    """A contraction's factors. Each group of the right one is laid out as (panels, depth, width)."""

    left: Factor
    right: Factor
    depth: int
    width: int


class Slices(NamedTuple):
    """A kernel is the first of a `number` of slices, whose numbers go on changing as they do for the `second`."""

    number: int
    second: "Kernel"
    follows: bool  # whether each slice goes through the kernel before and then this one


class Kernel(NamedTuple):
    form: Form
    numbers: tuple[int, ...]
    regions: tuple[Region, ...]
    tables: tuple[Axes, ...]
    product: Product | None
    slices: Slices | None = None  # only for a device that has `Cores`

    def value(self, number: Number) -> int:
        return self.numbers[int(number[1:])] if number[0] == "n" else int(number)

    @property
    def extents(self) -> list[int]:
        return [self.value(extent) for extent in self.form.extents]

    @property
    def buffers(self) -> set[Hashable]:
        factors = (self.product.left.region, self.product.right.region) if self.product else ()
        return {region.buffer for region in (*self.regions, *factors)}

    @property
    def outputs(self) -> int:
        """The positions of all its slices."""
        return math.prod(self.extents) * (self.slices.number if self.slices else 1)

    @property
    def steps(self) -> int:
        """How often each output's fold or sum steps."""
        return self.product.depth if self.product else math.prod(self.value(extent) for extent in self.form.depth)


def in_runs(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """Kernels that share their slices together, and each of the others alone."""
    runs: list[list[Kernel]] = []
    for kernel in kernels:
        if not (kernel.slices and kernel.slices.follows):
            runs.append([])
        runs[-1].append(kernel)
    return runs


def merged_axes(extents: Sequence[int], strides: Sequence[int]) -> Axes:
    """The same walk in the fewest axes."""
    axes: list[tuple[int, int]] = []
    for extent, stride in zip(extents, strides, strict=True):
        if extent == 1:
            continue
        if axes and axes[-1][1] == extent * stride:
            extent *= axes.pop()[0]
        axes.append((extent, stride))
    return tuple(axes)


def offset_table(axes: Axes) -> Array:
    """The offset of each position of a walk, in row-major order."""
    lines = (np.arange(extent, dtype=np.int32) * stride for extent, stride in axes)
    return np.ravel(functools.reduce(np.add.outer, lines, np.zeros((), np.int32)))
