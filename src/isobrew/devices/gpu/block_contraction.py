"""Specialises `block_contraction.h` for a kernel."""

import functools
import itertools

from isobrew.ir.extent import unsampled
from isobrew.ir.scalar import Scalar, leaves, ordered, rewrite, state
from isobrew.plan.kernels import Access, BlockFactors, Kernel, KernelSpec

from . import short_rows
from .block_tiles import Tile
from .loop import divider
from .source import (
    Body,
    GpuDispatch,
    Signature,
    defines,
    spec_arguments,
    spelled,
    suits_four_lanes,
    template,
    unraveled,
)

_PARTS = ("in_group", "in_row", "in_column", "in_block", "in_depth")


def dispatch(kernel: Kernel, tile: Tile, team: int) -> GpuDispatch:
    factors = kernel.spec.factors
    assert factors
    groups, rows, runs, length = map(unsampled, kernel.extents)
    dividers = [n for part in factors.parts for extent in part[1:] for n in divider(unsampled(kernel.value(extent)))]
    arguments = [*spec_arguments(kernel), rows, runs * length, unsampled(kernel.steps) // factors.length, *dividers]
    blocks = groups * -(-rows // tile.rows) * -(-runs * length // tile.columns)
    text = _source(kernel.spec, tile, team, suits_four_lanes(kernel))
    return GpuDispatch(text, blocks, tile.threads, arguments, tile.shared_bytes(factors.length) * tile.on_tensor_cores)


@functools.cache
def _source(spec: KernelSpec, tile: Tile, team: int, is_aligned: bool) -> str:
    factors, signature = spec.factors, Signature()
    assert factors
    signature.add_spec(spec)
    signature.integers("rows", "columns", "blocks")
    for name, part in zip(_PARTS, factors.parts, strict=True):
        signature.dividers(name, len(part))
    lanes = 4 if is_aligned or spec.length else 1
    indices = ["group", "row", *(["(column / RUN)", "(column % RUN)"] if spec.length else ["0", "column"])]
    at_once, kept, reducing = _in_two_passes(spec)
    body = Body(at_once, lanes, indices, is_aligned)
    streamed = [access for _, access in spec.loads if _is_streamed(spec, access)]
    header = template("tensor_cores.h").template * tile.on_tensor_cores
    header += short_rows.header(spec, team) + _placing(factors)
    header += defines(
        **dict(zip(("BM", "BN", "WM", "WN"), tile, strict=False)),
        STAGES=tile.stages,
        RESIDENT=tile.resident,
        THREADS=tile.threads,
        TENSOR_CORES=tile.on_tensor_cores,
        DEEP=tile.blocks(factors.length),
        BLOCK_BYTES=tile.block_bytes(factors.length),
        SHARED_BYTES=tile.shared_bytes(factors.length),
        LENGTH=factors.length,
        LEFT_ACROSS=factors.across[0],
        RIGHT_ACROSS=factors.across[1],
        ON_RIGHT=factors.on_right,
        PREFETCHES=bool(streamed),
        LANES=lanes,
    )
    from_tile = "float s0[4]; { const float4 held = *(IN_SHARED const float4*)(kept + at); UNPACK(s0, held); }"
    return signature.fill(
        template("block_contraction.h"),
        header,
        prefetch=" ".join(f"PREFETCH(&{body.element(access, '0')});" for access in streamed),
        keep=body.assign((kept,), ["kept"]),
        finish=body.finish(),
        reduce=short_rows.reduce_and_store(reducing, ["group", "row", "run"], is_aligned, from_tile),
    )


def _is_streamed(spec: KernelSpec, access: Access) -> bool:
    _, rows, _, columns = spec.stride_sets[access.stride_set]
    return access.region is not None and not access.checks and rows != 0 and columns == 1


def _in_two_passes(spec: KernelSpec) -> tuple[KernelSpec, Scalar, KernelSpec]:
    """The stores that need no reduction, what is then kept of each sum, and the rest with that as its state 0.

    As much as can be is computed in the first pass: the last number on which the rest depends in place of the sum.
    """
    late = [store for store in spec.stores if any(leaves((store[1],))[1])]
    roots, marker = (*(step for _, _, step in spec.states), *(result for _, result in late)), state(-1)

    def without(kept: Scalar) -> tuple[Scalar, ...]:
        return rewrite(roots, lambda each: marker if each is kept else each)

    candidates = (each for each in reversed(ordered(roots)) if each.kind == "float" and leaves((each,))[1] == (0,))
    kept = next((each for each in candidates if 0 not in leaves(without(each))[1]), state(0))
    rest = iter(rewrite(without(kept), lambda each: state(0) if each is marker else each))
    reducing = spec._replace(
        states=tuple((number, initial, next(rest)) for number, initial, _ in spec.states),
        stores=tuple((access, next(rest)) for access, _ in late),
    )
    return spec._replace(stores=tuple(store for store in spec.stores if store not in late)), kept, reducing


def _placing(factors: BlockFactors) -> str:
    """For each factor F, the macros that find an element.

    `F_START` works out the part of its places that stays from block to block. `F_MOVE` adds a block's, and declares
    the element's `offset` and whether it is `inside` its value.
    """
    starts = list(itertools.accumulate(map(len, factors.parts), initial=0))

    def along(indices: dict[int, str], stride_sets: list[int]) -> tuple[str, list[str]]:
        """Given the row-major index into some parts, declarations and then how far each stride set has moved."""
        declarations, terms = [], list[tuple[int, str]]()
        for part, index in indices.items():
            declared, names = unraveled(index, _PARTS[part], factors.parts[part])
            declarations.append(declared)
            terms += enumerate(names, starts[part])
        products = ([(name, factors.stride_sets[which][axis]) for axis, name in terms] for which in stride_sets)
        moves = [" + ".join(f"{name} * {spelled(by)}" for name, by in each if by != 0) or "0" for each in products]
        return " ".join(declarations), moves

    macros: dict[str, int | str] = {}
    operands = ("LEFT", factors.left, 1), ("RIGHT", factors.right, 2), ("UNITS", factors.units, 1 + factors.on_right)
    for name, access, lines in operands:
        checks = [factors.checks[number] for number in access.checks]
        places = [(access.stride_set, access.offset), *((check.stride_set, check.offset) for check in checks)]
        stride_sets = [which for which, _ in places]
        declared, moves = along({0: "group", lines: "across", 4: "within"}, stride_sets)
        stores = (f"(to)[{k}] = {moves[k]} + {spelled(offset)};" for k, (_, offset) in enumerate(places))
        macros[f"{name}_START(to, across, within)"] = f"{declared} {' '.join(stores)}"
        declared, moves = along({3: "block"}, stride_sets)
        tests = (
            f"(unsigned)((at)[{k}] + ({moves[k]})) < (unsigned){spelled(c.limit)}" for k, c in enumerate(checks, 1)
        )
        found = f"const int offset = (at)[0] + ({moves[0]}); const bool inside = {' && '.join(tests) or 'true'};"
        macros[f"{name}_MOVE(at, block)"] = f"{declared} {found}"
        macros |= {f"{name}_PLACES": len(places), f"{name}_POINTER": f"r{access.region}"}
    return defines(**macros)
