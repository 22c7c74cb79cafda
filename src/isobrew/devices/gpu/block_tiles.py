"""Chooses the tile of a contraction over blocks by its shape. The choice changes the time taken and nothing else."""

import functools
import math
from typing import NamedTuple

from isobrew.ir.extent import hints
from isobrew.plan.kernels import Kernel

from .block_epilogue import in_passes
from .tiles import NEARBY, TileCost

MAX_STATIC_BYTES = 48 * 1024  # of shared memory, for a CUDA kernel whose launch provides none


class Shape(NamedTuple):
    groups: int
    rows: int
    columns: int
    depth: int
    length: int  # of a block
    run: int  # columns that one tile must hold together, or 0
    of_run: int  # numbers that the epilogue keeps for each run


class Tile(NamedTuple):
    rows: int
    columns: int
    share_rows: int  # of a warp on tensor cores, or else of a thread
    share_columns: int
    depth: int  # of a stage, which holds as many whole blocks as fit
    stages: int
    resident: int  # tiles that should fit on a multiprocessor, which caps the registers

    @property
    def on_tensor_cores(self) -> bool:
        return self.share_rows >= 16

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.share_rows * self.share_columns) * (32 if self.on_tensor_cores else 1)

    def blocks(self, length: int) -> int:
        return self.depth // length

    def block_bytes(self, length: int) -> int:
        """Both factors, and the units of either."""
        return -(-(2 * length * (self.rows + self.columns) + 4 * max(self.rows, self.columns)) // 128) * 128

    def shared_bytes(self, shape: Shape) -> int:
        sums = self.rows * (self.columns + 8 + self.columns // (shape.run or 1) * shape.of_run)
        return max(self.stages * self.blocks(shape.length) * self.block_bytes(shape.length), 4 * sums)


# Estimated from an H100's bandwidths, and not measured. `python -m benchmarks.gpu_tiles` fits them.
TILE_COSTS = {
    Tile(256, 128, 64, 64, 64, 3, 1): TileCost(1700, 8, 400),
    Tile(128, 128, 64, 64, 64, 3, 2): TileCost(1400, 8, 250),
    Tile(128, 96, 64, 48, 64, 3, 2): TileCost(1200, 7, 250),
    Tile(128, 128, 64, 32, 64, 4, 1): TileCost(1400, 6, 400),
    Tile(256, 64, 64, 32, 64, 3, 1): TileCost(1100, 7, 400),
    Tile(128, 64, 64, 32, 64, 3, 3): TileCost(1000, 6, 250),
    Tile(64, 128, 64, 32, 64, 3, 3): TileCost(980, 6, 250),
    Tile(64, 64, 32, 32, 64, 3, 4): TileCost(720, 5, 250),
    Tile(128, 32, 32, 32, 64, 3, 3): TileCost(560, 5, 250),
    Tile(64, 48, 16, 48, 64, 3, 4): TileCost(560, 5, 250),
    Tile(32, 64, 16, 32, 128, 4, 2): TileCost(470, 2.5, 400),
    Tile(16, 64, 16, 16, 128, 4, 2): TileCost(290, 2, 400),
    Tile(16, 32, 16, 16, 128, 6, 2): TileCost(240, 1.8, 400),
    # With plain fma
    Tile(64, 64, 4, 4, 64, 2, 2): TileCost(110, 30, 64),
    Tile(32, 64, 4, 4, 64, 2, 4): TileCost(100, 30, 64),
    Tile(32, 48, 4, 4, 64, 2, 4): TileCost(95, 30, 64),
    Tile(32, 32, 4, 4, 64, 2, 6): TileCost(90, 30, 64),
}


def shape_of(kernel: Kernel) -> Shape:
    assert kernel.spec.factors
    groups, rows, runs, length, depth = hints((*kernel.extents, kernel.steps))
    of_run = len(in_passes(kernel.spec).of_run)
    return Shape(groups, rows, runs * length, depth, kernel.spec.factors.length, kernel.spec.length, of_run)


def candidates(shape: Shape, on_tensor_cores: bool, shared_bytes: int) -> list[Tile]:
    shared_bytes = shared_bytes if on_tensor_cores else min(shared_bytes, MAX_STATIC_BYTES)
    return [
        tile
        for tile in TILE_COSTS
        if tile.on_tensor_cores == on_tensor_cores
        and tile.columns % (shape.run or 1) == 0
        and tile.shared_bytes(shape) <= shared_bytes
    ]


def nanoseconds(tile: Tile, cost: TileCost, shape: Shape, processors: int) -> float:
    count = shape.groups * -(-shape.rows // tile.rows) * -(-shape.columns // tile.columns)
    stage = tile.blocks(shape.length) * shape.length
    steps = -(-shape.depth // stage) * stage
    return cost.nanoseconds(count, tile.rows * tile.columns, steps, tile.resident, processors)


@functools.lru_cache(maxsize=4096)
def choose(shape: Shape, on_tensor_cores: bool, shared_bytes: int, processors: int, varies: bool = False) -> Tile:
    """If the number of rows `varies`, the choice is to suit the numbers around it too."""
    nearby = [shape._replace(rows=math.ceil(shape.rows * factor)) for factor in (NEARBY if varies else [1])]
    return min(
        candidates(shape, on_tensor_cores, shared_bytes),
        key=lambda tile: math.prod(nanoseconds(tile, TILE_COSTS[tile], each, processors) for each in nearby),
    )
