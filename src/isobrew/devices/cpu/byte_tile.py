"""The innermost function of an integer contraction: each lane adds four products of an unsigned and a signed byte.

The words and the sums lie where floats would, so that the driver is the float contraction's.
"""

from .builder import IrBuilder
from .integer_sums import IntegerSums, add_pairs_on_x86, as_shorts, shorts
from .isa import InstructionSet
from .tile import TILE_PARAMETERS, RegisterTile, prefetch_share


def byte_tile_source(tile: RegisterTile, isa: InstructionSet) -> str:
    """after = before + the products of `count` words."""
    f, width = IrBuilder(isa, TILE_PARAMETERS), tile.pitch or tile.vectors * isa.lanes
    rows, sums = [f.at("%left", f.table("%rows", row)) for row in range(tile.rows)], IntegerSums(f, tile)
    sums.clear()
    with f.loop(0, "%count", tile.unroll) as k:
        offset, panel = f.table("%depth", k), f.at("%right", f.multiply(k, width))
        prefetch_share(f, tile, k)
        for step in range(tile.unroll):
            rights = [f.at(panel, step * width + i * isa.lanes) for i in range(tile.vectors)]
            _add_words(f, [f.at(f.at(row, offset), step) for row in rows], rights, sums)
    for i in range(tile.rows * tile.vectors):
        before = f.load(f.ints, f.at("%before", i * isa.lanes))
        f.store(f.ints, f.let(f"add {f.ints} {before}, {sums[i]}"), f.at("%after", i * isa.lanes))
    return f.text()


def _add_words(f: IrBuilder, lefts: list[str], rights: list[str], sums: IntegerSums) -> None:
    """Without VNNI in 16 bits, since pmaddubsw would saturate. Even and odd bytes take turns, to spare registers."""
    for shift in [None] if f.isa.has_vnni else [8, 0]:
        loaded = [_widened(f, f.load_in_order(f.ints, right), shift, "ashr") for right in rights]
        for row, pointer in enumerate(lefts):
            left = _widened(f, f.splat("i32", f.load_in_order("i32", pointer)), shift, "lshr")
            for i, right in enumerate(loaded):
                sums.update(row * len(rights) + i, _add_products, left, right)


def _widened(f: IrBuilder, words: str, shift: int | None, extension: str) -> str:
    """The bytes that the shift makes the high ones, as 16-bit numbers."""
    if shift is None:
        return words
    high = as_shorts(f, words)
    if shift:  # held, or LLVM would make the shifts a mask, which takes a register and comes before a broadcast
        high = f.held(shorts(f), f.let(f"shl {shorts(f)} {f.held(shorts(f), high)}, splat (i16 {shift})"))
    return f.let(f"{extension} {shorts(f)} {high}, splat (i16 8)")


def _add_products(f: IrBuilder, total: str, a: str, b: str) -> str:
    if f.isa.has_vnni:
        return f.call(f.ints, "llvm.x86.avx512.vpdpbusd.512", (f.ints, total), (f.ints, a), (f.ints, b))
    if f.isa.is_x86:
        return add_pairs_on_x86(f, total, a, b)
    products = f.let(f"mul {shorts(f)} {a}, {b}")  # at most 255 * 128 in size, which fits
    if f.isa.name == "neon":
        pairs = f.call(f.ints, "llvm.aarch64.neon.saddlp.v4i32.v8i16", (shorts(f), products))
    else:
        kind = f"<{2 * f.lanes} x i32>"
        wide = f.let(f"sext {shorts(f)} {products} to {kind}")
        even, odd = (f.shuffle(kind, wide, "poison", range(first, 2 * f.lanes, 2)) for first in (0, 1))
        pairs = f.let(f"add {f.ints} {even}, {odd}")
    return f.let(f"add {f.ints} {total}, {pairs}")
