"""The inner loop of a CPU contraction keeps its chains in registers. A spill changes no bit, only the speed."""

import re

import llvmlite.binding as llvm
import pytest

from isobrew.devices.cpu import jit
from isobrew.devices.cpu.isa import avx2, avx512
from isobrew.devices.cpu.tile import RegisterTile, tile_source

TRIPLE = "x86_64-unknown-linux-gnu"
# The tallest tile of each width and the one below it, since rows are shared evenly.
TILES = [
    pytest.param(
        isa, RegisterTile(rows, vectors, unroll, prefetches), id=f"{isa.name}-{rows}x{vectors}-{unroll}-{prefetches}"
    )
    for isa in (avx2(TRIPLE), avx512(TRIPLE))
    for vectors, tallest in enumerate(isa.tile_rows, 1)
    for rows in (tallest, tallest - 1)
    for unroll in (1, *isa.tile_steps)
    for prefetches in dict.fromkeys([1, max(vectors * unroll * isa.lanes // 16, 1)])
]


@pytest.fixture(scope="module", autouse=True)
def x86():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        llvm.Target.from_triple(TRIPLE)
    except RuntimeError:
        pytest.skip("this build of LLVM cannot compile for x86-64")


def inner_loop(tile, isa):
    assembly = jit.target_machine(isa).emit_assembly(jit.optimized(tile_source(tile, isa), isa))
    ((_, body),) = re.findall(r"^(\.LBB\w+):(.*?)^\s*j\w+\s+\1$", assembly, re.M | re.S)
    return body.splitlines()


def spills(lines):
    """%rbp points into the stack only as a frame pointer, and then has no index register beside it."""
    return [line for line in lines if re.search(r"%[yz]mm", line) and re.search(r"\(%rsp\)|-\d+\(%rbp\)", line)]


@pytest.mark.parametrize(("isa", "tile"), TILES)
def test_no_vector_goes_through_the_stack(isa, tile):
    lines = inner_loop(tile, isa)
    assert sum("vfmadd" in line for line in lines) == tile.rows * tile.vectors * tile.unroll
    assert not spills(lines)


@pytest.mark.parametrize("isa", [avx2(TRIPLE), avx512(TRIPLE)], ids=lambda isa: isa.name)
def test_the_spills_of_a_tile_that_is_too_large_are_seen(isa):
    assert spills(inner_loop(RegisterTile(8, 5, 1, 1), isa))
