"""The CPU's kernel for contractions of one chain, which runs the epilogue on a tile's sums while they are in registers.

With few products for each output, calling a tile and passing its sums through memory would take as long as they do.
It has the schedule and the arguments of `contraction.source`, but for the addresses of the tiles, which it ignores.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from isobrew.ir.extent import is_symbolic
from isobrew.ir.functions import expanded
from isobrew.ir.nodes import CHAIN
from isobrew.ir.scalar import ordered
from isobrew.plan.kernels import Access, Kernel, KernelSpec

from .access import PARAMETERS, Arguments, Position, store_together
from .builder import Int, IrBuilder
from .contraction import Schedule, prefetch_rows, task_shares
from .isa import InstructionSet
from .tile import LINE, RegisterTile, add_chains

MAX_NODES = 24  # in an epilogue, which is written out for each vector of the tile
LARGE_LEFT = 2**18  # elements of a left factor that the level 2 caches cannot have kept
WASTE = 1 / 12  # of the products, that makes a narrower tile for the last panel worth compiling


class Specialization(NamedTuple):
    tile: RegisterTile  # the tall one
    has_tail: bool
    last_vectors: int  # that the last panel's tile has


def specialization(kernel: Kernel, plan: Schedule, isa: InstructionSet) -> Specialization | None:
    """None unless this kernel suits the contraction."""
    spec, matmul, tile, columns = kernel.spec, kernel.matmul, plan.short, kernel.extents[2]
    assert matmul
    if not isa.fuses_epilogues or matmul.is_integer or matmul.units or matmul.pitch:
        return None
    rows = isa.tile_rows[tile.vectors - 1]
    if is_symbolic(matmul.depth, tile.rows, columns) or not 0 < matmul.depth <= CHAIN or tile.rows < rows - 1:
        return None
    accesses = [access for _, access in spec.loads] + [access for access, _ in spec.stores]
    if any(access.checks or spec.stride_sets[access.stride_set][-1] not in (0, 1) for access in accesses):
        return None
    if len(ordered(expanded(tuple(result for _, result in spec.stores), ()))) > MAX_NODES:
        return None
    needed = -(-columns // isa.lanes)
    idle = -needed % tile.vectors
    last_vectors = tile.vectors - idle * (idle >= WASTE * needed)
    return Specialization(tile._replace(rows=rows), plan.specialization.has_tail, last_vectors)


def source(spec: KernelSpec, specialization: Specialization, isa: InstructionSet) -> str:
    f, (tile, has_tail, last_vectors) = IrBuilder(isa, PARAMETERS), specialization
    arguments, width = Arguments(f, spec), tile.vectors * isa.lanes
    _, _, left, left_groups, left_rows, left_depth, right, right_groups = arguments.take("ptr", 8)
    depth, tiles, height, taller, row_parts, panels, panel_parts, by_columns, bands = arguments.take("i64", 9)
    groups, all_rows = arguments[spec.extents[0]], arguments[spec.extents[1]]
    group, own_tiles, own_panels = task_shares(f, groups, tiles, row_parts, panels, panel_parts, by_columns, bands)
    left, right = f.at(left, f.table(left_groups, group)), f.at(right, f.table(right_groups, group))
    offsets = arguments.advance([0] * len(spec.stride_sets), 0, group)
    tile_count = f.integer("sub", own_tiles[1], own_tiles[0])
    pace = f.integer("udiv", f.add(tile_count, 4 * width - 1), tile_count)  # the tiles share the next panel's prefetch
    streams_left = f.compare("sgt", f.multiply(all_rows, depth), LARGE_LEFT)

    with f.loop(*own_panels) as panel:
        column, chain = f.multiply(panel, width), f.at(right, f.multiply(f.multiply(panel, depth), width))
        prefetches_left = f.let(f"and i1 {streams_left}, {f.compare('eq', panel, own_panels[0])}")
        widths: dict[int, str | None] = {tile.vectors: None}
        if last_vectors < tile.vectors:
            widths = {
                n: f.compare(op, f.add(panel, 1), panels) for n, op in ((tile.vectors, "ne"), (last_vectors, "eq"))
            }
        with f.loop(*own_tiles) as number:
            first = f.add(f.multiply(number, height), f.least(number, taller))
            count = f.add(height, f.let(f"zext i1 {f.compare('slt', number, taller)} to i64"))
            with f.when(prefetches_left):
                below = f.add(first, count)
                prefetch_rows(f, left, left_rows, below, f.least(f.add(below, count), all_rows), left_depth, depth)
            share = f.multiply(f.multiply(f.integer("sub", number, own_tiles[0]), depth), pace)
            ahead = f.at(f.at(chain, f.multiply(depth, width)), share, "i8")
            sums = [[f.variable(f.floats) for _ in range(tile.vectors)] for _ in range(tile.rows)]
            for slot in itertools.chain(*sums):  # or LLVM would carry those that a narrow tile leaves, and spill
                f.store(f.floats, "poison", slot)
            for (vectors, is_chosen), rows in itertools.product(widths.items(), (tile.rows, tile.rows - 1)):
                with f.when(is_chosen), f.when(f.compare("eq" if rows == tile.rows else "ne", count, tile.rows)):
                    starts = [f.at(left, f.table(left_rows, f.add(first, row))) for row in range(rows)]
                    own = tile._replace(rows=rows, vectors=vectors, pitch=width)
                    lines = add_chains(f, own, starts, left_depth, chain, depth, ahead, pace)
                    # The short tile finishes its last row twice, which spares a second epilogue.
                    for slots, line in zip(sums, [*lines, lines[-1]], strict=False):
                        for slot, value in zip(slots, line, strict=False):
                            f.store(f.floats, value, slot)
            places = [*(f.add(first, row) for row in range(tile.rows - 1)), f.add(first, f.add(count, -1))]
            corner = arguments.advance(offsets, 2, column)
            _finish(arguments, has_tail, [arguments.advance(corner, 1, row) for row in places], column, sums)
    return f.text()


def _finish(
    arguments: Arguments, has_tail: bool, rows: Sequence[Sequence[Int]], column: Int, sums: list[list[str]]
) -> None:
    f, spec = arguments.f, arguments.spec
    targets, results = zip(*spec.stores, strict=True)
    for vector, slots in enumerate(zip(*sums, strict=True)):
        at = f.add(column, vector * f.lanes)
        with f.when(f.compare("slt", at, arguments[spec.extents[2]]) if vector else None):
            tail = arguments.lanes_left(at) if has_tail else None
            stores: list[tuple[Position, Access, str]] = []
            for offsets, slot in zip(rows, slots, strict=True):
                position = Position(arguments, arguments.advance(offsets, 2, vector * f.lanes), tail)
                total = f.let(f"fadd {f.floats} zeroinitializer, {f.load(f.floats, slot)}")  # as all chains are added
                stores += zip(itertools.repeat(position), targets, position.evaluate(results, {0: total}))
                if not tail:  # with no branch to share, storing at once frees a register
                    store_together(stores)
                    stores = []
                if 4 * vector * f.lanes % LINE == 0 and not spec.table_count:  # the next tile's, while it multiplies
                    Position(arguments, arguments.advance(position.offsets, 1, len(rows)), tail).prefetch()
            store_together(stores)
