"""What the CUDA and OpenCL devices share: everything but the calls into their drivers."""

import abc
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from isobrew.devices.base import Buffer, KernelDevice, Launch, Resolve, strided
from isobrew.ir.types import Array
from isobrew.plan.kernels import Kernel, Region, offset_table
from isobrew.plan.program import Placed

from . import contraction, loop, tiles
from .source import Argument, GpuDispatch, Scratch, Table

TABLE_SLACK = 128  # entries after a table's end, which a contraction looks up ahead of need


class BoundDispatch(NamedTuple):
    program: Any
    blocks: int
    threads: int
    arguments: list[Any]  # buffers' handles, and NumPy integers


class GpuDevice(KernelDevice):
    processors: int
    compile_threads = 1

    def __init__(self) -> None:
        super().__init__()
        self._programs: dict[str, Any] = {}

    @abc.abstractmethod
    def build(self, source: str) -> Any:
        """Compiles a source whose kernel is called `run`."""

    @abc.abstractmethod
    def launcher(self, dispatches: list[BoundDispatch]) -> Launch: ...

    @abc.abstractmethod
    def read_span(self, buffer: Buffer, start: int, out: Array) -> None:
        """`start` counts elements of the array's type."""

    def choose_tile(self, kernel: Kernel) -> tiles.Choice:
        groups, rows, columns = kernel.extents
        return tiles.choose(groups, rows, columns, kernel.steps, self.processors)

    def panel_width(self, columns: int) -> int:
        return -(-columns // 4) * 4

    def read(self, placed: Placed, out: Array) -> None:
        assert isinstance(placed.buffer, Buffer)
        if not out.size:
            return
        if placed.is_row_major:
            self.read_span(placed.buffer, placed.offset, out)
            return
        reaches = [(extent - 1) * stride for extent, stride in zip(placed.shape, placed.strides, strict=True)]
        behind = -sum(reach for reach in reaches if reach < 0)
        span = np.empty(sum(map(abs, reaches)) + 1, placed.dtype)
        self.read_span(placed.buffer, placed.offset - behind, span)
        out[...] = strided(span, placed._replace(offset=behind))

    def dispatches(self, kernel: Kernel) -> list[GpuDispatch]:
        return contraction.dispatches(kernel, self.choose_tile(kernel)) if kernel.matmul else [loop.dispatch(kernel)]

    def sources(self, kernel: Kernel) -> list[str]:
        return [dispatch.source for dispatch in self.dispatches(kernel)]

    def bind(self, kernels: Sequence[Kernel], resolve: Resolve) -> Launch:
        self.dump_sources(kernels)
        return self.launcher(
            self.bind_dispatches([dispatch for kernel in kernels for dispatch in self.dispatches(kernel)], resolve)
        )

    def bind_dispatches(self, dispatches: list[GpuDispatch], resolve: Resolve) -> list[BoundDispatch]:
        if new := list({dispatch.source: None for dispatch in dispatches if dispatch.source not in self._programs}):
            with ThreadPoolExecutor(self.compile_threads) as pool:
                self._programs.update(zip(new, pool.map(self.build, new), strict=True))
        given = [argument for dispatch in dispatches for argument in dispatch.arguments]
        scratch = self.allocate(
            max((4 * argument.size for argument in given if isinstance(argument, Scratch)), default=0)
        )
        tables = {argument: None for argument in given if isinstance(argument, Table)}
        entries = [offset_table(table.axes) for table in tables] + [np.zeros(TABLE_SLACK, np.int32)]
        starts = dict(zip(tables, np.cumsum([0, *map(len, entries)]), strict=False))
        table_buffer = self.allocate(4 * sum(map(len, entries)))
        self.write(table_buffer, np.concatenate(entries))

        def passed(argument: Argument) -> list[Any]:
            if isinstance(argument, Region):
                return [resolve(argument).handle, np.int64(argument.start)]
            if isinstance(argument, Table):
                return [table_buffer.handle, np.int64(starts[argument])]
            return [scratch.handle, np.int64(0)] if isinstance(argument, Scratch) else [np.int32(argument)]

        return [
            BoundDispatch(
                self._programs[c.source], c.blocks, c.threads, [word for a in c.arguments for word in passed(a)]
            )
            for c in dispatches
        ]
