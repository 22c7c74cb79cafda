"""Specialises `block_contraction.h` for a kernel."""

import functools
import itertools

from isobrew.ir.extent import unsampled
from isobrew.ir.scalar import state
from isobrew.plan.kernels import BlockFactors, Kernel, KernelSpec

from . import short_rows
from .block_epilogue import Passes, in_passes
from .block_tiles import Tile, shape_of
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


def dispatch(kernel: Kernel, tile: Tile) -> GpuDispatch:
    factors = kernel.spec.factors
    assert factors
    groups, rows, runs, length = map(unsampled, kernel.extents)
    dividers = [n for part in factors.parts for extent in part[1:] for n in divider(unsampled(kernel.value(extent)))]
    arguments = [*spec_arguments(kernel), rows, runs * length, unsampled(kernel.steps) // factors.length, *dividers]
    blocks = groups * -(-rows // tile.rows) * -(-runs * length // tile.columns)
    shared_bytes = tile.shared_bytes(shape_of(kernel))
    text = _source(kernel.spec, tile, shared_bytes, suits_four_lanes(kernel))
    return GpuDispatch(text, blocks, tile.threads, arguments, shared_bytes * tile.on_tensor_cores)


@functools.cache
def _source(spec: KernelSpec, tile: Tile, shared_bytes: int, is_aligned: bool) -> str:
    factors, signature = spec.factors, Signature()
    assert factors
    signature.add_spec(spec)
    signature.integers("rows", "columns", "blocks")
    for name, part in zip(_PARTS, factors.parts, strict=True):
        signature.dividers(name, len(part))
    lanes = 4 if is_aligned or spec.length else 1
    indices = ["group", "row", *(["(column / RUN)", "(column % RUN)"] if spec.length else ["0", "column"])]
    passes = in_passes(spec)
    body = Body(passes.at_once, lanes, indices, is_aligned)
    loads = dict(spec.loads)
    streamed = [loads[each.detail] for each in passes.streams]
    ahead = [f"ahead[i][{k}]" for k in range(1 + len(streamed))]
    header = template("tensor_cores.h").template * tile.on_tensor_cores
    header += short_rows.header(spec, team=1) + _placing(factors)
    header += defines(
        **dict(zip(("BM", "BN", "WM", "WN"), tile, strict=False)),
        STAGES=tile.stages,
        RESIDENT=tile.resident,
        THREADS=tile.threads,
        STEP=tile.step,
        TENSOR_CORES=tile.on_tensor_cores,
        DEEP=tile.blocks(factors.length),
        BLOCK_BYTES=tile.block_bytes(factors.length),
        SHARED_BYTES=shared_bytes,
        LENGTH=factors.length,
        ROOM=tile.room(factors.length),
        LEFT_ACROSS=factors.across[0],
        RIGHT_ACROSS=factors.across[1],
        ON_RIGHT=factors.on_right,
        STREAMS=len(streamed),
        LANES=lanes,
    )
    header += _warpgroups(tile.step) if tile.step else ""
    return signature.fill(
        template("block_contraction.h"),
        header,
        prefetch=" ".join(f"PREFETCH(&{body.element(access, '0')});" for access in streamed),
        load_ahead=body.assign((state(0), *passes.streams), ahead),
        take_ahead=" ".join(f"const float* s{k} = {array};" for k, array in enumerate(ahead)),
        keep=body.assign((passes.kept,), ["kept"]),
        finish=body.finish(),
        reduce=_reduce(passes, is_aligned),
        finish_runs=_finish_runs(passes, indices, is_aligned),
    )


def _warpgroups(step: int) -> str:
    """An instruction names each of its registers."""
    *sums, left, right, adds, left_across, right_across = (f"%{k}" for k in range(step // 2 + 5))
    return template("warpgroups.h").substitute(
        step=step,
        operands=f"{{{', '.join(sums)}}}, {left}, {right}, {adds}, 1, 1, {left_across}, {right_across}",
        sums=", ".join(f'"+f"(c[{k}])' for k in range(len(sums))),
    )


def _reduce(passes: Passes, is_aligned: bool) -> str:
    indices, names = ["group", "row", "run"], [f"of_run{k}" for k in range(len(passes.of_run))]
    lines = [short_rows.reduce(passes.reducing, indices, is_aligned, "TAKE_SUMS(own_row, own_column + at)")]
    lines += [f"float {name}[LANES];" for name in names]
    lines.append(Body(passes.reducing, 4, [*indices, "0"]).assign(passes.of_run, names))
    lines += [f"OF_RUN({k}, own_row, own_column) = {name}[0];" for k, name in enumerate(names)]
    return "\n".join(lines)


def _finish_runs(passes: Passes, indices: list[str], is_aligned: bool) -> str:
    held = (f"OF_RUN({k}, own_row, own_column)" for k in range(len(passes.of_run)))
    lines = [f"const float s{k}[4] = {{{', '.join([each] * 4)}}};" for k, each in enumerate(held, 1)]
    return "\n".join([*lines, Body(passes.last, 4, indices, is_aligned).finish()])


def _placing(factors: BlockFactors) -> str:
    """For each factor F, the macros that find an element.

    `F_START` works out the part of its places that stays from block to block, and `F_MOVE` a block's part.
    `F_INSIDE` says whether their sum lies inside the factor's value.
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
        macros[f"{name}_MOVE(by, block)"] = (
            f"{{ {declared} {' '.join(f'by[{k}] = {m};' for k, m in enumerate(moves))} }}"
        )
        tests = (f"(unsigned)(at[{k}] + by[{k}]) < (unsigned){spelled(c.limit)}" for k, c in enumerate(checks, 1))
        macros[f"{name}_INSIDE(at, by)"] = f"({' && '.join(tests) or 'true'})"
        macros |= {f"{name}_PLACES": len(places), f"{name}_POINTER": f"r{access.region}"}
    return defines(**macros)
