"""The CPU device: kernels compiled by LLVM, run by a pool of threads."""

import time
from collections.abc import Sequence

import numpy as np

from isobrew.devices.base import HostDevice, KernelDevice, Launch, Resolve
from isobrew.devices.late_binding import LateBinding, LateLaunch
from isobrew.ir.extent import hint
from isobrew.ir.types import FLOAT32
from isobrew.plan.kernels import Kernel
from isobrew.plan.scans import in_scan
from isobrew.plan.slicing import Cores

from . import contraction, loop, rows, short_products, transposing
from .binding import Bound, BoundLate
from .caches import level_2_bytes
from .isa import InstructionSet
from .neighbours import neighbours_of


class CpuDevice(HostDevice, KernelDevice):
    name = "cpu"

    def __init__(self, isa: InstructionSet, thread_count: int) -> None:
        super().__init__()
        self.isa, self.threads = isa, thread_count
        self.cores = Cores(thread_count, level_2_bytes() // FLOAT32.itemsize)
        self.description = f"{isa.name}, {thread_count} thread{'s' * (thread_count > 1)}"

    def panel_width(self, columns: int) -> int:
        return contraction.panel_width(columns, self.isa)

    def bind(self, kernels: Sequence[Kernel], resolve: Resolve) -> Launch:
        self.dump_sources(kernels)
        return Bound(self.isa, self.threads, kernels, resolve)

    def bind_late(self, kernels: Sequence[Kernel], resolve: Resolve, late: LateBinding) -> LateLaunch:
        self.dump_sources(kernels)
        return BoundLate(self.isa, self.threads, kernels, resolve, late)

    def sources(self, kernel: Kernel) -> list[str]:
        thread_count = 1 if kernel.slices and not in_scan(kernel) else self.threads
        if not kernel.matmul:
            has_tail, _ = loop.schedule(kernel, self.isa, thread_count)
            shortcuts = transposing.loads_of(kernel), neighbours_of(kernel)
            return [transposing.source(rows.specialized(kernel), has_tail, *shortcuts, self.isa)]
        plan = contraction.schedule(kernel, self.isa, thread_count, in_scan(kernel))
        if fused := short_products.specialization(kernel, plan, self.isa):
            return [short_products.source(kernel.spec, fused, self.isa)]
        tiles = [
            contraction.source_of_tile(tile._replace(rows=hint(tile.rows)), self.isa)
            for tile in (plan.short, plan.tall)
        ]
        return [contraction.source(kernel.spec, plan.specialization, self.isa), *tiles]

    def time_kernels(self, kernels: Sequence[Kernel], resolve: Resolve, repeats: int) -> list[float]:
        if not kernels:
            return []
        bound, start = Bound(self.isa, self.threads, kernels, resolve), time.perf_counter()
        clocks = np.array([bound.run() for _ in range(repeats)])
        tick = (time.perf_counter() - start) / max(clocks[-1, -1] - clocks[0, 0], 1)
        seconds = np.median(np.diff(clocks), axis=0).clip(0.5) * tick  # on Arm a kernel can end within one tick
        return [taken * share for taken, shares in zip(seconds, bound.shares(), strict=True) for share in shares]
