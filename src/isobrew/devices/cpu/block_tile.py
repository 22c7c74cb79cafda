"""The innermost function of a contraction over blocks, which keeps one block's exact sums in registers."""

from .builder import IrBuilder
from .expressions import fma
from .integer_sums import IntegerSums, add_pairs_on_x86, as_shorts, shorts
from .isa import InstructionSet
from .tile import TILE_PARAMETERS, RegisterTile, prefetch_share


def block_tile_source(tile: RegisterTile, isa: InstructionSet) -> str:
    """after = before, with the sum of each block in `count` words added to it, times its unit."""
    f = IrBuilder(isa, f"{TILE_PARAMETERS}, ptr noalias %units, ptr noalias %unit_rows, ptr noalias %unit_depth")
    width, add_words = tile.vectors * isa.lanes, _add_in_pairs if isa.is_x86 else _add_widening
    rows, sums = [f.at("%left", f.table("%rows", row)) for row in range(tile.rows)], IntegerSums(f, tile)
    with f.loop(0, "%count", tile.block) as first:
        sums.clear()
        with f.loop(first, f.add(first, tile.block), tile.unroll) as k:
            offset, panel = f.table("%depth", k), f.at("%right", f.multiply(k, width))
            prefetch_share(f, tile, k)
            for step in range(tile.unroll):
                rights = [f.at(panel, step * width + i * isa.lanes) for i in range(tile.vectors)]
                word = f.table("%depth", f.add(k, step)) if tile.units_on_right else f.add(offset, step)
                add_words(f, [f.at(row, word) for row in rows], rights, sums)
        before = f.choose(f.compare("eq", first, 0), "ptr", "%before", "%after")
        units = f.at("%units", f.table("%unit_depth", f.integer("udiv", first, tile.block)))
        for row in range(tile.rows):
            own = (
                ""
                if tile.units_on_right
                else f.splat("float", f.load("float", f.at(units, f.table("%unit_rows", row))))
            )
            for i in range(tile.vectors):
                unit, at = own or f.load(f.floats, f.at(units, i * isa.lanes)), row * width + i * isa.lanes
                exact = f.let(f"sitofp {f.ints} {sums[row * tile.vectors + i]} to {f.floats}")
                f.store(f.floats, fma(f, exact, unit, f.load(f.floats, f.at(before, at))), f.at("%after", at))
    return f.text()


def _add_in_pairs(f: IrBuilder, lefts: list[str], rights: list[str], sums: IntegerSums) -> None:
    """A word of each row times a word of each column. Right factors that find no register are read for each row."""
    kept = [f.load_in_order(shorts(f), right) for right in rights[: max(sums.spare, 0)]]
    for row, pointer in enumerate(lefts):
        left = as_shorts(f, f.splat("i32", f.load_in_order("i32", pointer)))
        for i, right in enumerate(rights):
            right = kept[i] if i < len(kept) else f.load_in_order(shorts(f), right)
            sums.update(row * len(rights) + i, add_pairs_on_x86, left, right)


def _add_widening(f: IrBuilder, lefts: list[str], rights: list[str], sums: IntegerSums) -> None:
    """As NEON's smlal multiplies: the words' low halves by one number, and then their high halves by another."""
    halves = []
    for k in range(0, len(rights), 2):  # two vectors at a time, whose low halves fill a register
        pair = [f.load_in_order(shorts(f), right) for right in rights[k : k + 2]]
        apart = [f.held(shorts(f), f.shuffle(shorts(f), pair[0], pair[-1], range(h, 4 * f.lanes, 2))) for h in (0, 1)]
        for first in range(0, len(pair) * f.lanes, f.lanes):
            halves.append([f.shuffle(shorts(f), half, "poison", range(first, first + f.lanes)) for half in apart])
    for row, pointer in enumerate(lefts):
        word = f.let(f"insertelement {f.ints} poison, i32 {f.load_in_order('i32', pointer)}, i32 0")
        for place in range(2):
            left = f.shuffle(shorts(f), as_shorts(f, word), "poison", [place] * f.lanes)
            for i, right in enumerate(halves):
                sums.update(row * len(rights) + i, _add_product, left, right[place])


def _add_product(f: IrBuilder, total: str, *factors: str) -> str:
    a, b = (f.let(f"sext {f.vector('i16')} {factor} to {f.ints}") for factor in factors)
    return f.let(f"add {f.ints} {total}, {f.let(f'mul {f.ints} {a}, {b}')}")
