"""The CPU's kernel for contractions: how its work is cut into tiles and tasks, and the driver that calls the tiles.

The left factor is read in place through two tables of offsets, so convolutions of any shape, their gradients
and matrix products are all this one kernel.
"""

from typing import NamedTuple

from isobrew.ir.extent import either, equal, greatest, hint, is_symbolic, least, less, stays_multiple, unsampled
from isobrew.ir.nodes import CHAIN
from isobrew.plan.kernels import Kernel, KernelSpec

from .access import PARAMETERS, Arguments
from .block_tile import block_tile_source
from .builder import Int, IrBuilder
from .byte_tile import byte_tile_source
from .epilogue import Specialization, finish_tile, vectors_together
from .isa import InstructionSet
from .tile import LINE, RegisterTile, most_rows, tile_source, unroll_factor

MAX_TILES = 24  # in a block of rows, whose running totals lie on the stack
BLOCK_ELEMENTS = 2**16  # of the left factor in a block of rows, so that it stays in the level 2 cache
TASK_PRODUCTS = 2**17  # what makes a task worth handing to another thread
TASKS_PER_THREAD = 8
STREAMING_ROWS = 8
LARGE_LEFT = 2**19  # elements of a left factor that the level 2 caches cannot have kept
SMALL_FACTOR = 2**13  # elements of a right factor too small to be worth a tile with more prefetches
BAND_ROWS = 64  # with so many rows for each thread, prefetching hides the streaming of any right factor
BOX_RUN = 64  # words of a weight gradient for one call of a tile, each of which takes a line of the level 1 cache
TYPICAL_COLUMNS = 32  # stands for a number of columns that varies, of which a wide panel would waste more


class Schedule(NamedTuple):
    specialization: Specialization
    short: RegisterTile  # rows are shared evenly, so the first tiles have one more than the others
    tall: RegisterTile
    numbers: list[int]
    tasks: int


def panel_width(columns: int, isa: InstructionSet) -> int:
    """Narrow tiles waste fewer lanes, but load more for each multiplication."""
    columns = TYPICAL_COLUMNS if is_symbolic(columns) else columns

    def cost(vectors: int) -> tuple[float, int]:
        width, rows = vectors * isa.lanes, isa.tile_rows[vectors - 1]
        return -(-columns // width) * width * max(1.0, 1.5 * (rows + vectors + 2) / (rows * vectors)), -vectors

    return min(range(1, len(isa.tile_rows) + 1), key=cost) * isa.lanes


def schedule(kernel: Kernel, isa: InstructionSet, threads: int, repeats: bool = False) -> Schedule:
    """Each thread starts on its own range of the tasks, so their order says which core touches which memory.

    Where it can, a thread keeps to one band of rows, as it does in the kernels before and after: fetching what
    another core wrote costs about twice as much as streaming the right factor.
    """
    assert kernel.matmul
    (groups, rows, columns, depth), width = map(unsampled, (*kernel.extents, kernel.matmul.depth)), kernel.matmul.width
    vectors, panels = width // isa.lanes, -(-columns // width)
    tiles = -(-rows // most_rows(vectors, kernel.matmul.is_integer, isa))
    # Streaming weights from memory takes as long as several rows' products. A kernel that repeats has them cached.
    weight = rows if repeats else greatest(rows, STREAMING_ROWS)
    worth = groups * weight * panels * width * depth // TASK_PRODUCTS
    wanted = least(worth, threads * TASKS_PER_THREAD) if threads > 1 else 1
    # Conditions are 1 or 0, so that symbolic sizes are decided at launch.
    keeps_rows = 1 - less(2 * rows * (depth + columns * less(1, groups)), depth * columns)
    keeps_rows = greatest(keeps_rows, less(BAND_ROWS * threads - 1, rows) * equal(groups, 1))
    bands = either(keeps_rows * less(threads - 1, least(tiles, wanted)), threads, 1)
    by_columns = equal(groups, 1) * (1 - keeps_rows)

    tiles = least(-(-tiles // bands) * bands, rows)
    height, taller = divmod(rows, tiles)
    block = least(greatest(BLOCK_ELEMENTS // (least(depth, 2 * CHAIN) * height), 1), MAX_TILES)
    wanted, row_parts = greatest(-(-wanted // groups), 1), -(-tiles // block)
    # Panels are cut before rows: the more tiles share a chain, the more time there is to fetch the next one.
    row_parts = greatest(row_parts, least(tiles // 4, wanted // panels))
    # But not at the price of idle threads.
    is_idle = less(groups * row_parts * panels, threads)
    row_parts = greatest(row_parts, is_idle * least(tiles, least(wanted, 2 * threads) // panels))
    rounded = -(-row_parts // bands) * bands
    too_many = less(tiles, rounded)
    row_parts, bands = either(too_many, row_parts, rounded), either(too_many, 1, bands)
    panel_parts = least(panels, -(-wanted // row_parts))
    unroll = unroll_factor(kernel.matmul, hint(rows), isa)
    is_large = hint(groups * depth * columns) > SMALL_FACTOR
    prefetches = -(-4 * width * unroll // (LINE * hint(tiles // row_parts))) if is_large else 1
    pitch = int(kernel.matmul.pitch)
    short = RegisterTile(height, vectors, unroll, prefetches, kernel.matmul.is_integer, pitch)
    if units := kernel.matmul.units:
        short = short._replace(block=units.words, units_on_right=units.on_right)
    return Schedule(
        Specialization(
            not stays_multiple(isa.lanes, kernel.extents[2]),
            vectors,
            pitch,
            vectors_together(kernel, vectors, isa),
            short.block,
            short.units_on_right,
        ),
        short,
        short._replace(rows=height + less(0, taller)),
        [depth, tiles, height, taller, row_parts, panels, panel_parts, by_columns, bands],
        groups * row_parts * panel_parts,
    )


def source(spec: KernelSpec, specialization: Specialization, isa: InstructionSet) -> str:
    f, width = IrBuilder(isa, PARAMETERS), specialization.vectors * isa.lanes
    arguments, tile_size = Arguments(f, spec), isa.tile_rows[specialization.vectors - 1] * width
    short, tall, left, left_groups, left_rows, left_depth, right, right_groups = arguments.take("ptr", 8)
    depth, tiles, height, taller, row_parts, panels, panel_parts, by_columns, bands = arguments.take("i64", 9)
    block = specialization.block
    units, unit_groups, unit_rows, unit_depth = arguments.take("ptr", 4) if block else [""] * 4
    run = BOX_RUN if specialization.units_on_right else CHAIN
    run -= run % block if block else 0
    totals, zeros = (
        f.variable(f"[{MAX_TILES * tile_size} x float]"),
        f.constant_memory(f"[{tile_size} x float]", "zeroinitializer"),
    )

    group, (first_tile, end_tile), (first_panel, end_panel) = task_shares(
        f, arguments[spec.extents[0]], tiles, row_parts, panels, panel_parts, by_columns, bands
    )
    left, right = f.at(left, f.table(left_groups, group)), f.at(right, f.table(right_groups, group))
    group_offsets = arguments.advance([0] * len(spec.stride_sets), 0, group)
    tile_count = f.integer("sub", end_tile, first_tile)
    # The tiles share the prefetching of the next chain: each asks for this many bytes for each product.
    prefetch_bytes = f.integer("udiv", f.add(tile_count, 4 * width - 1), tile_count)
    spacing = f.choose(f.compare("sgt", depth, run), "i64", tile_size, 0)

    streams_left = f.compare("sgt", f.multiply(arguments[spec.extents[1]], depth), LARGE_LEFT)

    with f.loop(first_panel, end_panel) as panel, f.loop(0, depth, run) as k:
        count = f.least(f.integer("sub", depth, k), run)
        if pitch := specialization.pitch:
            chain = f.at(right, f.add(f.multiply(panel, width), f.multiply(k, pitch)))
        else:
            chain = f.at(right, f.multiply(f.add(f.multiply(panel, depth), k), width))
        following = f.at(chain, f.multiply(count, pitch or width))
        with f.loop(first_tile, end_tile) as tile:
            nth, is_tall = f.integer("sub", tile, first_tile), f.compare("slt", tile, taller)
            row, total = f.add(f.multiply(tile, height), f.least(tile, taller)), f.at(totals, f.multiply(nth, spacing))
            with f.when(f.let(f"and i1 {streams_left}, {f.compare('eq', panel, first_panel)}")):
                below = f.add(row, f.add(height, f.let(f"zext i1 {is_tall} to i64")))
                end = f.least(f.add(below, height), arguments[spec.extents[1]])
                prefetch_rows(f, left, left_rows, below, end, f.at(left_depth, k, "i32"), count)
            given = [
                f"ptr {left}",
                f"ptr {f.at(left_rows, row, 'i32')}",
                f"ptr {f.at(left_depth, k, 'i32')}",
                f"ptr {chain}",
                f"i64 {count}",
                f"ptr {f.choose(f.compare('eq', k, 0), 'ptr', zeros, total)}",
                f"ptr {total}",
                f"ptr {f.at(following, f.multiply(f.multiply(nth, count), prefetch_bytes), 'i8')}",
                f"i64 {prefetch_bytes}",
            ]
            if block:
                own = f.at(units, f.table(unit_groups, group))
                if specialization.units_on_right:
                    own = f.at(own, f.multiply(f.multiply(panel, f.integer("udiv", depth, block)), width))
                tables = f.at(unit_rows, row, "i32"), f.at(unit_depth, f.integer("udiv", k, block), "i32")
                given += [f"ptr {pointer}" for pointer in (own, *tables)]
            f.do(f"call void {f.choose(is_tall, 'ptr', tall, short)}({', '.join(given)})")
            with f.when(f.compare("eq", f.add(k, count), depth)):
                rows = f.add(height, f.let(f"zext i1 {is_tall} to i64"))
                finish_tile(arguments, specialization, group_offsets, total, row, rows, f.multiply(panel, width))
    return f.text()


def source_of_tile(tile: RegisterTile, isa: InstructionSet) -> str:
    return (block_tile_source if tile.block else byte_tile_source if tile.is_integer else tile_source)(tile, isa)


def prefetch_rows(f: IrBuilder, left: str, rows: str, first: Int, end: Int, depth: str, count: Int) -> None:
    """The next tile's left factors. Its rows are read side by side, which processors' own prefetchers follow badly."""
    with f.when(f.compare("slt", first, end)), f.loop(first, end) as row:
        start = f.at(left, f.table(rows, row))
        with f.loop(0, count, LINE // 4) as k:
            f.prefetch(f.at(start, f.table(depth, k)), 2)


def task_shares(
    f: IrBuilder, groups: str, tiles: str, row_parts: str, panels: str, panel_parts: str, by_columns: str, bands: str
) -> tuple[str, tuple[str, str], tuple[str, str]]:
    """A task's group, and the bounds of its tiles and of its panels."""
    band_parts = f.integer("udiv", f.multiply(row_parts, panel_parts), bands)
    band, task = f.divide("%task", f.multiply(groups, band_parts))
    group, part_of_band = f.divide(task, band_parts)
    part = f.add(f.multiply(band, band_parts), part_of_band)
    columns_first = f.compare("ne", by_columns, 0)
    major, minor = f.divide(part, f.choose(columns_first, "i64", row_parts, panel_parts))
    own_tiles = f.share(tiles, f.choose(columns_first, "i64", minor, major), row_parts)
    return group, own_tiles, f.share(panels, f.choose(columns_first, "i64", major, minor), panel_parts)
