"""The inner loop of a CPU contraction keeps its chains in registers. A spill changes no bit, only the speed."""

import re

import llvmlite.binding as llvm
import pytest

from isobrew.devices.cpu import jit, short_products
from isobrew.devices.cpu.isa import avx2, avx512
from isobrew.devices.cpu.tile import RegisterTile, tile_source
from isobrew.devices.memory import Buffer
from isobrew.ir import primitives
from isobrew.ir.scalar import fma, maximum
from isobrew.ir.tensor import Value
from isobrew.plan.planner import make_plan
from isobrew.plan.program import Program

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


@pytest.mark.parametrize("unroll", [1, 4])
@pytest.mark.parametrize(
    ("vectors", "last_vectors", "has_tail"), [(1, 1, True), (2, 2, False), (3, 3, False), (3, 2, True)]
)
def test_an_epilogue_in_registers_spills_nothing_in_the_loops_before_it(vectors, last_vectors, has_tail, unroll):
    def normalized(y, mean, factor, scale, shift, residual):
        return maximum(fma((y - mean) * factor, scale, shift) + residual, 0.0)

    isa, shapes = avx2(TRIPLE), [(60, 32), (32, 40), *[(1, 40)] * 4, (60, 40)]
    inputs = {Value(shape): Buffer(None, 0).row_major(shape) for shape in shapes}
    left, right, *others = (value.whole() for value in inputs)
    program = Program(inputs, [primitives.map(normalized, primitives.matmul(left, right), *others)])
    spec = make_plan(program, lambda columns: 8 * vectors).main.kernels[-1].spec
    tile = RegisterTile(isa.tile_rows[vectors - 1], vectors, unroll, 1)
    text = short_products.source(spec, short_products.Specialization(tile, has_tail, last_vectors), isa)
    assembly = jit.target_machine(isa).emit_assembly(jit.optimized(text, isa))
    bodies = re.findall(r"^(\.LBB\w+):((?:(?!^\.LBB).)*?)^\s*j\w+\s+\1$", assembly, re.M | re.S)
    loops = [body.splitlines() for _, body in bodies if "vfmadd" in body]
    assert len(spec.loads) == 5 and len(loops) == 2 * len({vectors, last_vectors})
    assert not any(map(spills, loops))
