"""What a contraction on the CPU computes from a tile's sums, and stores."""

import functools
from typing import NamedTuple

from isobrew.ir.extent import is_symbolic
from isobrew.ir.functions import DEFINITIONS
from isobrew.ir.scalar import Scalar, ordered
from isobrew.plan.kernels import Kernel, TableRef

from .access import Arguments, Position
from .builder import Int
from .expressions import emit_together
from .isa import InstructionSet


class Specialization(NamedTuple):
    has_tail: bool
    vectors: int
    pitch: int
    together: int  # vectors of a row whose epilogues are interleaved
    block: int = 0  # words, in a contraction over blocks
    units_on_right: bool = False


def vectors_together(kernel: Kernel, vectors: int, isa: InstructionSet) -> int:
    """A long epilogue, such as GELU, waits on its own results unless there is another to work on meanwhile.

    With 16 registers that spills. There, a short one gains instead, since its loops take as long as its work.
    """
    assert kernel.matmul
    is_full = not is_symbolic(kernel.extents[2]) and kernel.extents[2] % kernel.matmul.width == 0
    is_long = _is_long(tuple(result for _, result in kernel.spec.stores))
    return vectors if is_full and is_long == (isa.registers > 16) else 1


@functools.lru_cache(maxsize=256)
def _is_long(results: tuple[Scalar, ...]) -> bool:
    return any(node.op in DEFINITIONS for node in ordered(results))


def finish_tile(
    arguments: Arguments,
    specialization: Specialization,
    offsets: list[Int],
    totals: str,
    row: Int,
    rows: Int,
    column: Int,
) -> None:
    f, width = arguments.f, specialization.vectors * arguments.f.lanes
    end = f.least(f.add(column, width), arguments[arguments.spec.extents[2]])
    with f.loop(column, end, f.lanes * specialization.together) as at:
        offsets, tail = arguments.advance(offsets, 2, at), arguments.lanes_left(at) if specialization.has_tail else None
        totals = f.at(totals, f.integer("sub", at, column))
        with f.loop(0, rows) as i:
            here, steps = _at_row(arguments, offsets, row, i), range(0, specialization.together * f.lanes, f.lanes)
            positions = [Position(arguments, arguments.advance(here, 2, step), tail) for step in steps]
            sums = [f.load(f.floats, f.at(totals, f.add(f.multiply(i, width), step))) for step in steps]
            _finish_together(positions, sums)
            below = _at_row(arguments, offsets, f.add(row, rows), i)  # the next tile's, which is multiplied meanwhile
            for step in steps:
                Position(arguments, arguments.advance(below, 2, step), None).prefetch()


def _finish_together(positions: list[Position], sums: list[str]) -> None:
    f, stores = positions[0].f, positions[0].spec.stores
    leaves = [functools.partial(position.leaf, {0: total}) for position, total in zip(positions, sums, strict=True)]
    found = emit_together(f, tuple(result for _, result in stores), leaves)
    for position, results in zip(positions, found, strict=True):
        for (access, _), result in zip(stores, results, strict=True):
            position.store(access, result)


def _at_row(arguments: Arguments, offsets: list[Int], first: Int, further: Int) -> list[Int]:
    """Past the last row a stride gives an address that is fit to prefetch, but a table must not be read."""
    f, spec = arguments.f, arguments.spec
    if any(isinstance(along_rows, TableRef) for _, along_rows, _ in spec.stride_sets):
        last = f.integer("sub", arguments[spec.extents[1]], 1)
        return arguments.advance(offsets, 1, f.least(f.add(first, further), last))
    return arguments.advance(arguments.advance(offsets, 1, first), 1, further)  # so the first part leaves the loop
