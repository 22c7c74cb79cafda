"""The innermost function of a contraction on the CPU, which keeps one chain of each of its outputs in registers.

A small change here can make LLVM spill them, which `tests/devices/test_register_tiles.py` looks for.
"""

import math
from typing import NamedTuple

from isobrew.ir.extent import is_symbolic
from isobrew.ir.nodes import CHAIN
from isobrew.plan.kernels import Matmul

from .builder import Int, IrBuilder
from .expressions import fma
from .isa import InstructionSet

LINE = 64  # bytes
BLOCK_STEPS = 4  # words in an iteration of a tile over blocks
POINTERS = 9  # to a tile's rows and streams; with more, x86 runs out of registers and LLVM spills the chains too
TILE_PARAMETERS = (
    "ptr noalias %left, ptr noalias %rows, ptr noalias %depth, ptr noalias %right, i64 %count,"
    " ptr %before, ptr %after, ptr %ahead, i64 %pace"
)


class RegisterTile(NamedTuple):
    rows: int
    vectors: int
    unroll: int  # products in an iteration of its loop, whose left factors lie side by side unless a box has them
    prefetches: int  # cache lines of the next chain's right factor to ask for in each iteration
    is_integer: bool = False
    pitch: int = 0  # from one product's right factors to the next one's, unless they are packed
    block: int = 0  # words, in a contraction over blocks
    units_on_right: bool = False


def most_rows(vectors: int, is_integer: bool, isa: InstructionSet) -> int:
    """A tile over bytes needs registers for its widened factors and a product, beside its sums."""
    rows = isa.tile_rows[vectors - 1]
    return min(rows, (isa.registers - 2) // vectors - 1) if is_integer else rows


def unroll_factor(matmul: Matmul, rows: int, isa: InstructionSet) -> int:
    """Unrolling spends fewer instructions on the loop, which counts most on a core that two threads share."""
    extent, stride = matmul.left.depth[-1] if matmul.left.depth else (1, 0)
    if units := matmul.units:  # each word of a box of pixels is looked up
        return math.gcd(BLOCK_STEPS, units.words, 0 if units.on_right else extent if stride == 1 else 1)
    if is_symbolic(extent, stride, matmul.depth) or (rows == 1 and isa.name == "avx2"):  # a token is slower unrolled
        return 1
    side_by_side = extent if matmul.depth <= CHAIN else math.gcd(extent, CHAIN)
    return next((steps for steps in isa.tile_steps if stride == 1 and side_by_side % steps == 0), 1)


def tile_source(tile: RegisterTile, isa: InstructionSet) -> str:
    """after = before + one chain of `count` products. For each product it prefetches `pace` bytes from `ahead` on."""
    f, width = IrBuilder(isa, TILE_PARAMETERS), tile.pitch or tile.vectors * isa.lanes
    rows = [f.at("%left", f.table("%rows", row)) for row in range(tile.rows)]
    chains = [[f.variable(f.floats) for _ in range(tile.vectors)] for _ in rows]
    for line in chains:
        for chain in line:
            f.store(f.floats, "zeroinitializer", chain)
    is_tight = tile.unroll > 1 and isa.registers == 16  # LLVM would start the next products early, and spill
    load = f.load_in_order if is_tight else f.load
    with f.loop(0, "%count", tile.unroll) as k:
        offset, panel = f.table("%depth", k), f.at("%right", f.multiply(k, width))
        prefetch_share(f, tile, k)
        for step in range(tile.unroll):
            rights = [load(f.floats, f.at(panel, step * width + i * isa.lanes)) for i in range(tile.vectors)]
            registers = iter(range(isa.registers))
            for row, line in zip(rows, chains, strict=True):
                left = f.splat("float", load("float", f.at(f.at(row, offset), step)))
                for right, chain in zip(rights, line, strict=True):
                    total = fma(f, left, right, f.load(f.floats, chain))
                    f.store(f.floats, f.held(f.floats, total, next(registers)) if is_tight else total, chain)
    for i, chain in enumerate(chain for line in chains for chain in line):
        before, more = f.load(f.floats, f.at("%before", i * isa.lanes)), f.load(f.floats, chain)
        f.store(f.floats, f.let(f"fadd {f.floats} {before}, {more}"), f.at("%after", i * isa.lanes))
    return f.text()


def prefetch_share(f: IrBuilder, tile: RegisterTile, k: Int) -> None:
    """Asks for an iteration's part of the next chain, in several streams, which memory delivers faster than one."""
    streams = max(n for n in range(1, POINTERS - tile.rows + 1) if tile.prefetches % n == 0)
    pace = f.integer("udiv", f.add("%pace", streams - 1), streams)
    for stream in range(streams):
        ahead = f.at("%ahead", f.multiply(f.add(k, f.multiply("%count", stream)), pace), "i8")
        for line in range(tile.prefetches // streams):
            f.prefetch(f.at(ahead, line * LINE, "i8"), 2)
