"""The inner loop of a CPU contraction keeps its sums in registers. A spill changes no bit, only the speed."""

import functools
import re

import llvmlite.binding as llvm
import pytest

from isobrew.devices.cpu import jit, short_products
from isobrew.devices.cpu.contraction import source_of_tile
from isobrew.devices.cpu.isa import avx2, avx512, neon
from isobrew.devices.cpu.tile import BLOCK_STEPS, RegisterTile, most_rows
from isobrew.devices.memory import Buffer
from isobrew.ir import primitives
from isobrew.ir.scalar import fma, maximum
from isobrew.ir.tensor import Value
from isobrew.plan.planner import make_plan
from isobrew.plan.program import Program

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
SETS = {"avx2": avx2(X86), "avx512": avx512(X86), "vnni": avx512(X86, has_vnni=True), "neon": neon(ARM)}
KINDS = {
    "floats": {},
    "bytes": {"is_integer": True},
    "blocks": {"block": 32},
    "boxes": {"block": 32, "units_on_right": True},
}
# The instruction that multiplies, and how many of it a vector of words takes.
FLOATS = dict.fromkeys(["avx2", "avx512"], ("vfmadd", 1)) | {"neon": ("fmla", 1)}
BYTES = {"avx2": ("vpmaddwd", 2), "avx512": ("vpmaddwd", 2), "vnni": ("vpdpbusd", 1), "neon": ("mul", 2)}
WHOLES = {"avx2": ("vpmaddwd", 1), "avx512": ("vpmaddwd", 1), "vnni": ("vpdpwssd", 1), "neon": ("smlal", 2)}
PRODUCTS = {"floats": FLOATS, "bytes": BYTES, "blocks": WHOLES, "boxes": WHOLES}


def tiles(name, kind):
    """The tallest of each width. Of floats also the one below it, since rows are shared evenly."""
    isa = SETS[name]
    for vectors in range(1, len(isa.tile_rows) + 1):
        tallest = most_rows(vectors, kind == "bytes", isa)
        for unroll in [BLOCK_STEPS] if "block" in KINDS[kind] else (1, *isa.tile_steps):
            most = max(vectors * unroll * isa.lanes // 16, 1)
            yield RegisterTile(tallest, vectors, unroll, most, **KINDS[kind])
            if kind == "floats":
                yield from {
                    RegisterTile(*each)
                    for each in [(tallest, vectors, unroll, 1), (tallest - 1, vectors, unroll, most)]
                }


@functools.cache
def can_compile(triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        llvm.Target.from_triple(triple)
    except RuntimeError:
        return False
    return True


def inner_loop(tile, isa):
    if not can_compile(isa.triple):
        pytest.skip(f"this build of LLVM cannot compile for {isa.triple}")
    module = jit.optimized(source_of_tile(tile, isa), isa)
    module.verify()  # intrinsics' types differ between versions of LLVM
    assembly = jit.target_machine(isa).emit_assembly(module)
    loops = re.findall(r"(?=^(\.LBB\w+):(.*?)^\s*(?:j\w+|b\.\w+)\s+\1$)", assembly, re.M | re.S)
    return min((body for _, body in loops), key=len).splitlines()


def spills(lines):
    """%rbp points into the stack only as a frame pointer, and then has no index register beside it."""
    on_x86, on_arm = (
        r"(\(%rsp\)|-\d+\(%rbp\)).*%[xyz]mm|%[xyz]mm.*(\(%rsp\)|-\d+\(%rbp\))",
        r"\s[qds]\d+, .*\[(sp|x29)\b",
    )
    return [line for line in lines if re.search(f"{on_x86}|{on_arm}", line)]


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, names in PRODUCTS.items() for name in names])
def test_no_vector_goes_through_the_stack(kind, name):
    instruction, count = PRODUCTS[kind][name]
    for tile in tiles(name, kind):
        lines = inner_loop(tile, SETS[name])
        products = sum(line.strip().startswith(instruction) for line in lines)
        assert products == count * tile.rows * tile.vectors * tile.unroll, tile
        assert not spills(lines), tile


@pytest.mark.parametrize("name", SETS)
def test_the_spills_of_a_tile_that_is_too_large_are_seen(name):
    assert spills(inner_loop(RegisterTile(8, 5, 1, 1), SETS[name]))


@pytest.mark.parametrize("unroll", [1, 4])
@pytest.mark.parametrize(
    ("vectors", "last_vectors", "has_tail"), [(1, 1, True), (2, 2, False), (3, 3, False), (3, 2, True)]
)
def test_an_epilogue_in_registers_spills_nothing_in_the_loops_before_it(vectors, last_vectors, has_tail, unroll):
    def normalized(y, mean, factor, scale, shift, residual):
        return maximum(fma((y - mean) * factor, scale, shift) + residual, 0.0)

    isa, shapes = avx2(X86), [(60, 32), (32, 40), *[(1, 40)] * 4, (60, 40)]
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
