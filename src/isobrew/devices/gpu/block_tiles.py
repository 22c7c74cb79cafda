"""Chooses the tile of a contraction over blocks by its shape. The choice changes the time taken and nothing else."""

import functools
import math
from typing import NamedTuple

from isobrew.ir.extent import hints
from isobrew.ir.functions import expanded
from isobrew.ir.scalar import ordered
from isobrew.plan.kernels import Kernel

from .block_epilogue import in_passes
from .tiles import NEARBY, TileCost

MAX_STATIC_BYTES = 48 * 1024  # of shared memory, for a CUDA kernel whose launch provides none
FMA, MMA, WGMMA = "fma", "mma.sync", "wgmma"  # the instructions that may multiply


class Shape(NamedTuple):
    groups: int
    rows: int
    columns: int
    depth: int
    length: int  # of a block
    run: int  # columns that one tile must hold together, or 0
    of_run: int  # numbers that the epilogue keeps for each run
    is_across: bool  # whether the right factor lies along its columns
    streamed: int  # bytes that the epilogue loads and stores for each sum
    operations: int  # and its arithmetic


class Tile(NamedTuple):
    rows: int
    columns: int
    share_rows: int  # of a warp on tensor cores, or else of a thread
    share_columns: int
    depth: int  # of a stage, which holds as many whole blocks as fit
    stages: int
    resident: int  # tiles that should fit on a multiprocessor, which caps the registers
    step: int = 0  # the columns of one wgmma

    @property
    def instruction(self) -> str:
        return WGMMA if self.step else MMA if self.share_rows >= 16 else FMA

    @property
    def on_tensor_cores(self) -> bool:
        return self.instruction != FMA

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.share_rows * self.share_columns) * (32 if self.on_tensor_cores else 1)

    def blocks(self, length: int) -> int:
        return self.depth // length

    def room(self, length: int) -> int:
        """The wholes that a block takes for each row and column. wgmma wants a power of two."""
        return 64 if self.step and length == 48 else length

    def block_bytes(self, length: int) -> int:
        """Both factors, and the units of either."""
        alignment = 1024 if self.step else 128  # wgmma permutes pieces by their addresses
        needed = 2 * self.room(length) * (self.rows + self.columns) + 4 * max(self.rows, self.columns)
        return -(-needed // alignment) * alignment

    def shared_bytes(self, shape: Shape) -> int:
        sums = self.rows * (self.columns + 8 + self.columns // (shape.run or 1) * shape.of_run)
        return max(self.stages * self.blocks(shape.length) * self.block_bytes(shape.length), 4 * sums)


START_NANOSECONDS, BYTES_PER_NANOSECOND, OPERATIONS_PER_NANOSECOND = 2200, 3500, 300  # the last on one multiprocessor
SHORT_BLOCK = 0.44  # how much of the time of its missing products a block of under 64 still takes
# Fitted on an H200 by `python -m benchmarks.gpu_tiles`, but for plain fma's, which are estimates.
TILE_COSTS = {
    # With wgmma
    Tile(128, 128, 32, 128, 64, 3, 2, 128): TileCost(2410, 6.74, 228),
    Tile(128, 128, 16, 128, 64, 3, 2, 64): TileCost(2010, 4.74, 169),
    Tile(128, 128, 16, 128, 64, 5, 1, 128): TileCost(2460, 4.05, 301),
    Tile(64, 128, 16, 128, 64, 3, 3, 128): TileCost(2020, 3.83, 137),
    Tile(128, 64, 16, 64, 64, 3, 3, 64): TileCost(1460, 3.35, 118),
    Tile(256, 64, 32, 64, 64, 2, 2, 64): TileCost(1840, 6.97, 168),
    Tile(128, 96, 16, 96, 64, 3, 2, 96): TileCost(1970, 3.82, 268),
    Tile(64, 64, 16, 64, 64, 3, 4, 64): TileCost(1410, 2.17, 110),
    Tile(64, 64, 16, 64, 128, 4, 1, 64): TileCost(1170, 2.6, 31.8),
    # With mma.sync
    Tile(128, 128, 64, 64, 64, 3, 2): TileCost(1240, 6.79, 109),
    Tile(128, 96, 64, 48, 64, 3, 2): TileCost(1300, 9.15, 156),
    Tile(128, 64, 64, 32, 64, 3, 3): TileCost(1110, 5.42, 72.3),
    Tile(64, 64, 32, 32, 64, 3, 4): TileCost(988, 3.26, 76.3),
    Tile(128, 32, 32, 32, 64, 3, 3): TileCost(1050, 4.48, 56.2),
    Tile(64, 48, 16, 48, 64, 3, 4): TileCost(841, 3.59, 154),
    Tile(32, 64, 16, 32, 128, 4, 2): TileCost(683, 2.13, 21.1),
    Tile(16, 64, 16, 16, 128, 4, 2): TileCost(404, 0.908, 21),
    Tile(16, 64, 16, 16, 256, 3, 1): TileCost(476, 1.55, 24.3),
    Tile(16, 32, 16, 16, 128, 6, 2): TileCost(451, 1.65, 8.29),
    # With plain fma
    Tile(64, 64, 4, 4, 64, 2, 2): TileCost(110, 30, 64),
    Tile(32, 64, 4, 4, 64, 2, 4): TileCost(100, 30, 64),
    Tile(32, 48, 4, 4, 64, 2, 4): TileCost(95, 30, 64),
    Tile(32, 32, 4, 4, 64, 2, 6): TileCost(90, 30, 64),
}


def shape_of(kernel: Kernel) -> Shape:
    spec, passes = kernel.spec, in_passes(kernel.spec)
    assert spec.factors
    groups, rows, runs, length, depth = hints((*kernel.extents, kernel.steps))
    stored = (access for access, _ in passes.at_once.stores + passes.last.stores)
    streamed = 4 * len(passes.streams) + sum(spec.region_types[access.region or 0].itemsize for access in stored)
    results = ordered(expanded(tuple(result for _, result in spec.stores)))
    operations = sum(bool(each.args) for each in results)
    sizes = groups, rows, runs * length, depth, spec.factors.length
    return Shape(*sizes, spec.length, len(passes.of_run), spec.factors.across[1], streamed, operations)


def candidates(shape: Shape, instructions: tuple[str, ...], shared_bytes: int) -> list[Tile]:
    return [
        tile
        for tile in TILE_COSTS
        if tile.instruction in instructions
        and tile.columns % (shape.run or 1) == 0
        and not (tile.step and shape.is_across and tile.step % 64)
        and tile.shared_bytes(shape) <= (shared_bytes if tile.on_tensor_cores else min(shared_bytes, MAX_STATIC_BYTES))
    ]


def nanoseconds(tile: Tile, cost: TileCost, shape: Shape, processors: int) -> float:
    count = shape.groups * -(-shape.rows // tile.rows) * -(-shape.columns // tile.columns)
    together, length, sums = tile.blocks(shape.length), shape.length, tile.rows * tile.columns
    steps = -(-shape.depth // (together * length)) * together * (length + SHORT_BLOCK * (64 - length))
    # The epilogue's operations are like steps with other costs.
    finishing = TileCost(OPERATIONS_PER_NANOSECOND, sums / tile.threads, 0)
    working = sum(
        each.nanoseconds(count, sums, times, tile.resident, processors)
        for each, times in ((cost, steps), (finishing, shape.operations))
    )
    return START_NANOSECONDS + math.hypot(working, math.prod(shape[:3]) * shape.streamed / BYTES_PER_NANOSECOND)


@functools.lru_cache(maxsize=4096)
def choose(
    shape: Shape, instructions: tuple[str, ...], shared_bytes: int, processors: int, varies: bool = False
) -> Tile:
    """If the number of rows `varies`, the choice is to suit the numbers around it too."""
    nearby = [shape._replace(rows=math.ceil(shape.rows * factor)) for factor in (NEARBY if varies else [1])]
    return min(
        candidates(shape, instructions, shared_bytes) or candidates(shape, (FMA,), shared_bytes),
        key=lambda tile: math.prod(nanoseconds(tile, TILE_COSTS[tile], each, processors) for each in nearby),
    )
