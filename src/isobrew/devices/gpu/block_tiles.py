"""Chooses the tile of a contraction over blocks by its shape. The choice changes the time taken and nothing else."""

import functools
import math
from typing import NamedTuple

from isobrew.ir.extent import hints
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

    def block_bytes(self, length: int) -> int:
        """Both factors, and the units of either."""
        alignment = 1024 if self.step else 128  # wgmma permutes pieces by their addresses
        return -(-(2 * length * (self.rows + self.columns) + 4 * max(self.rows, self.columns)) // alignment) * alignment

    def shared_bytes(self, shape: Shape) -> int:
        sums = self.rows * (self.columns + 8 + self.columns // (shape.run or 1) * shape.of_run)
        return max(self.stages * self.blocks(shape.length) * self.block_bytes(shape.length), 4 * sums)


# Estimated from an H100's bandwidths, and not measured. `python -m benchmarks.gpu_tiles` fits them.
TILE_COSTS = {
    Tile(128, 128, 32, 128, 64, 3, 2, 128): TileCost(1700, 8, 250),
    Tile(128, 128, 16, 128, 64, 3, 2, 64): TileCost(1700, 7, 250),
    Tile(128, 128, 16, 128, 64, 5, 1, 128): TileCost(1400, 5, 400),
    Tile(64, 128, 16, 128, 64, 3, 3, 128): TileCost(1300, 5, 250),
    Tile(128, 64, 16, 64, 64, 3, 3, 64): TileCost(1300, 5, 250),
    Tile(256, 64, 32, 64, 64, 2, 2, 64): TileCost(1300, 7, 250),
    Tile(64, 192, 16, 192, 64, 3, 2, 96): TileCost(1400, 7, 250),
    Tile(128, 96, 16, 96, 64, 3, 2, 96): TileCost(1400, 6, 250),
    Tile(64, 64, 16, 64, 64, 3, 4, 64): TileCost(900, 4, 250),
    Tile(64, 64, 16, 64, 128, 4, 1, 64): TileCost(900, 3, 400),
    Tile(128, 128, 64, 64, 64, 3, 2): TileCost(1400, 8, 250),
    Tile(128, 96, 64, 48, 64, 3, 2): TileCost(1200, 7, 250),
    Tile(128, 64, 64, 32, 64, 3, 3): TileCost(1000, 6, 250),
    Tile(64, 64, 32, 32, 64, 3, 4): TileCost(720, 5, 250),
    Tile(128, 32, 32, 32, 64, 3, 3): TileCost(560, 5, 250),
    Tile(64, 48, 16, 48, 64, 3, 4): TileCost(560, 5, 250),
    Tile(32, 64, 16, 32, 128, 4, 2): TileCost(470, 2.5, 400),
    Tile(16, 64, 16, 16, 128, 4, 2): TileCost(290, 2, 400),
    Tile(16, 64, 16, 16, 256, 3, 1): TileCost(290, 2, 400),
    Tile(16, 32, 16, 16, 128, 6, 2): TileCost(240, 1.8, 400),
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
    sizes = groups, rows, runs * length, depth, spec.factors.length
    return Shape(*sizes, spec.length, len(passes.of_run), spec.factors.across[1], streamed)


def candidates(shape: Shape, instructions: tuple[str, ...], shared_bytes: int) -> list[Tile]:
    return [
        tile
        for tile in TILE_COSTS
        if tile.instruction in instructions
        and tile.columns % (shape.run or 1) == 0
        and not (tile.step and (64 % shape.length or (shape.is_across and tile.step % 64)))
        and tile.shared_bytes(shape) <= (shared_bytes if tile.on_tensor_cores else min(shared_bytes, MAX_STATIC_BYTES))
    ]


def nanoseconds(tile: Tile, cost: TileCost, shape: Shape, processors: int) -> float:
    count = shape.groups * -(-shape.rows // tile.rows) * -(-shape.columns // tile.columns)
    stage = tile.blocks(shape.length) * shape.length
    steps = -(-shape.depth // stage) * stage
    return cost.nanoseconds(count, tile.rows * tile.columns, steps, tile.resident, processors)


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
