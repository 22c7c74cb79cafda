"""Chooses a contraction's tile by its shape. The choice changes the time taken and nothing else."""

import functools
import math
from typing import NamedTuple

from isobrew.ir.nodes import CHAIN

MAX_PARTIAL = 2**25  # elements of scratch memory for a split contraction


class BlockTile(NamedTuple):
    rows: int
    columns: int
    steps: int
    thread_rows: int
    thread_columns: int
    resident: int  # blocks that should fit on a multiprocessor, which caps the registers
    spills: bool = False  # finished chains wait in local memory

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)


class Shape(NamedTuple):
    groups: int
    rows: int
    columns: int
    depth: int
    is_gathered: bool = False  # whether the left factor is loaded one element at a time


class Choice(NamedTuple):
    tile: BlockTile
    split: bool  # whether each chain gets blocks of its own, and a second kernel adds the chains


class TileCost(NamedTuple):
    products: float  # per nanosecond, on a full multiprocessor
    latency: float  # nanoseconds that a step takes on an empty one
    overhead: float  # the cost of starting and finishing a block, in steps

    def nanoseconds(self, blocks: int, sums: int, steps: float, resident: int, processors: int) -> float:
        """For blocks of so many sums each, of which `resident` share a multiprocessor at a time."""
        full, rest = divmod(-(-blocks // processors), resident)

        def wave(together: int) -> float:
            return (steps + self.overhead) * math.hypot(together * sums / self.products, self.latency)

        return full * wave(resident) + (wave(rest) if rest else 0)


SMALL = BlockTile(32, 32, 8, 4, 4, 1)
# Fitted to every tile's time on 76 shapes of contraction from transformers and convolutional nets, on an H100.
TILE_COSTS = {
    BlockTile(64, 128, 16, 8, 8, 3, spills=True): TileCost(186, 37, 25),
    BlockTile(64, 64, 16, 8, 8, 6, spills=True): TileCost(181, 43, 25),
    BlockTile(32, 128, 16, 8, 4, 4): TileCost(177, 25, 28),
    BlockTile(128, 32, 16, 8, 4, 4): TileCost(161, 25, 29),
    BlockTile(32, 64, 16, 4, 8, 8): TileCost(166, 30, 25),
    BlockTile(32, 64, 32, 4, 4, 4): TileCost(154, 15, 31),
    BlockTile(32, 32, 32, 2, 4, 6): TileCost(125, 13, 28),
    BlockTile(16, 32, 64, 2, 4, 6): TileCost(106, 11, 36),
}
NEARBY = (0.4, 0.6, 0.8, 1, 1.3, 1.7, 2.5)
LAUNCH_NANOSECONDS = 1200  # of one more kernel in a CUDA graph
GATHERING = 0.025  # more time, for each single element that a thread loads at once
PARTIALS_PER_NANOSECOND = 900


def candidates(shape: Shape) -> list[Choice]:
    chains = -(-shape.depth // CHAIN)
    ways = (False, True) if chains > 1 and chains * math.prod(shape[:3]) <= MAX_PARTIAL else (False,)
    return [Choice(tile, split) for tile in TILE_COSTS for split in ways]


def nanoseconds(
    choice: Choice, cost: TileCost, shape: Shape, processors: int, launch: int = LAUNCH_NANOSECONDS
) -> float:
    (tile, split), (groups, rows, columns, depth, _), chains = choice, shape, -(-shape.depth // CHAIN)
    if shape.is_gathered:
        cost = cost._replace(products=cost.products / (1 + GATHERING * tile.rows * tile.steps / tile.threads))
    blocks = groups * -(-rows // tile.rows) * -(-columns // tile.columns) * (chains if split else 1)
    steps = CHAIN if split else -(-depth // tile.steps) * tile.steps
    adding = launch + chains * groups * rows * columns / PARTIALS_PER_NANOSECOND if split else 0
    return cost.nanoseconds(blocks, tile.rows * tile.columns, steps, tile.resident, processors) + adding


@functools.lru_cache(maxsize=4096)
def choose(shape: Shape, processors: int, launch: int, varies: bool = False) -> Choice:
    """If the number of rows `varies`, the choice is to suit the numbers around it too."""
    nearby = [shape._replace(rows=math.ceil(shape.rows * factor)) for factor in (NEARBY if varies else [1])]
    return min(
        candidates(shape),
        key=lambda choice: math.prod(
            nanoseconds(choice, TILE_COSTS[choice.tile], each, processors, launch) for each in nearby
        ),
    )
