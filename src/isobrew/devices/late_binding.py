"""What a device needs to bind kernels whose sizes and buffers are known only when they are launched."""

import abc
from collections.abc import Hashable, Mapping
from typing import Protocol

from isobrew.ir import primitives
from isobrew.ir.extent import is_symbolic
from isobrew.ir.nodes import Loop
from isobrew.ir.size_trace import Phase, SizeTrace
from isobrew.ir.tensor import row_major_strides
from isobrew.ir.types import INT32, Array, DType
from isobrew.plan.kernels import Axes, Kernel, Region
from isobrew.plan.lowering import Location, lower
from isobrew.plan.memory import ALIGNMENT
from isobrew.plan.program import LateBuffer
from isobrew.plan.stages import Arena

from .memory import Buffer

TABLE_SLACK = 128  # entries after a table's end, which a GPU's contraction looks up ahead of need


class Evaluator(Protocol):
    def evaluate(self, phase: Phase, inputs: Array, values: list[int]) -> bool: ...


class LateLaunch(abc.ABC):
    @abc.abstractmethod
    def __call__(self) -> None: ...

    @abc.abstractmethod
    def resize(self, sizes: Evaluator, buffers: Mapping[Hashable, Buffer]) -> None:
        """Takes up the sizes that were last evaluated. The caller keeps the buffers alive."""


def is_late(buffer: Hashable) -> bool:
    return buffer is Arena.MAIN or isinstance(buffer, LateBuffer)


def varies(axes: Axes) -> bool:
    return any(is_symbolic(*axis) for axis in axes)


class LateBinding:
    """Extends the main arena by what binding turns out to need."""

    def __init__(self, sizes: SizeTrace, arena_size: int) -> None:
        self.sizes, self.arena_size = sizes, arena_size
        self.table_kernels: list[Kernel] = []  # to run before the others
        self._tables: dict[Axes, Region] = {}

    def reserve(self, size: int, dtype: DType) -> Region:
        region = Region(Arena.MAIN, self.arena_size // dtype.itemsize, dtype)
        self.arena_size += (size * dtype.itemsize + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
        return region

    def table(self, axes: Axes) -> Region:
        """Where a kernel will write the `offset_table` of axes that vary."""
        if axes not in self._tables:
            extents, strides = zip(*axes, strict=True)
            offsets = primitives.copy(primitives.integers(extents, strides)).value
            assert isinstance(offsets.node, Loop)
            self._tables[axes] = region = self.reserve(offsets.size + TABLE_SLACK, INT32)
            location = Location(region, 0, row_major_strides(extents))
            self.table_kernels.append(lower(offsets.node, lambda _: location, lambda columns: columns))
        return self._tables[axes]
