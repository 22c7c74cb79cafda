"""The innermost function of a contraction over blocks, which keeps one block's exact sums in registers."""

from .builder import IrBuilder
from .byte_products import paired_products
from .expressions import fma
from .isa import InstructionSet
from .tile import TILE_PARAMETERS, RegisterTile, prefetch_share


def block_tile_source(tile: RegisterTile, isa: InstructionSet) -> str:
    """after = before, with the sum of each block in `count` words added to it, times its unit."""
    f = IrBuilder(isa, f"{TILE_PARAMETERS}, ptr noalias %units, ptr noalias %unit_rows, ptr noalias %unit_depth")
    width, shorts = tile.vectors * isa.lanes, f"<{2 * isa.lanes} x i16>"
    rows = [f.at("%left", f.table("%rows", row)) for row in range(tile.rows)]
    sums = [[f.variable(f.ints) for _ in range(tile.vectors)] for _ in rows]
    with f.loop(0, f.integer("udiv", "%count", tile.block)) as block:
        for line in sums:
            for slot in line:
                f.store(f.ints, "zeroinitializer", slot)
        first = f.multiply(block, tile.block)
        with f.loop(first, f.add(first, tile.block)) as k:
            offset, panel = f.table("%depth", k), f.at("%right", f.multiply(k, width))
            prefetch_share(f, tile, k)
            rights = [f.load(shorts, f.at(panel, i * isa.lanes)) for i in range(tile.vectors)]
            for row, line in zip(rows, sums, strict=True):
                left = f.let(f"bitcast {f.ints} {f.splat('i32', f.load('i32', f.at(row, offset)))} to {shorts}")
                for right, slot in zip(rights, line, strict=True):
                    more = paired_products(f, left, right)
                    f.store(f.ints, f.let(f"add {f.ints} {f.load(f.ints, slot)}, {more}"), slot)
        before = f.choose(f.compare("eq", block, 0), "ptr", "%before", "%after")
        units = f.at("%units", f.table("%unit_depth", block))
        for nth, line in enumerate(sums):
            for i, slot in enumerate(line):
                if tile.units_on_right:
                    unit = f.load(f.floats, f.at(units, i * isa.lanes))
                else:
                    unit = f.splat("float", f.load("float", f.at(units, f.table("%unit_rows", nth))))
                exact, at = f.let(f"sitofp {f.ints} {f.load(f.ints, slot)} to {f.floats}"), nth * width + i * isa.lanes
                f.store(f.floats, fma(f, exact, unit, f.load(f.floats, f.at(before, at))), f.at("%after", at))
    return f.text()
