"""The GPU's kernel for reductions along rows with their maps: a team of threads takes a row through all passes."""

import functools
import math

from isobrew.ir.extent import hint, unsampled
from isobrew.ir.rows import BLOCK, LANES
from isobrew.ir.scalar import Scalar
from isobrew.plan.kernels import Kernel, KernelSpec
from isobrew.plan.row_passes import Reduction, passes, split_stores

from .loop import THREADS, divider
from .source import (
    Body,
    GpuDispatch,
    Signature,
    defines,
    literal,
    spec_arguments,
    spelled,
    statements,
    template,
    unraveled,
)

MAX_SHARE = 16  # terms for each thread; with more, the rows that are under way no longer fit in the cache


def team_size(rows: int, length: int) -> int:
    """As measured on an H100. Few rows leave a GPU idle, so each gets a whole block unless it is short."""
    if (rows < 512 and length > 64) or (rows < 2048 and length > 256):
        return THREADS
    team = LANES
    while team < THREADS and team * MAX_SHARE < length:
        team *= 2
    return team


def dispatch(kernel: Kernel) -> GpuDispatch:
    *outer, length = map(unsampled, kernel.extents)
    rows = math.prod(outer)
    team = team_size(hint(rows), hint(length))
    arguments = [*spec_arguments(kernel), rows, *(number for extent in outer[1:] for number in divider(extent))]
    return GpuDispatch(source(kernel.spec, team), -(-rows // (THREADS // team)), THREADS, arguments)


@functools.cache
def source(spec: KernelSpec, team: int) -> str:
    signature = Signature()
    signature.add_spec(spec)
    signature.integers("rows")
    signature.dividers("i", len(spec.extents) - 1)
    declarations, outer = unraveled("row", "i", spec.extents[:-1])
    lines, indices = [declarations, f"const int length = {spelled(spec.extents[-1])};"], [*outer, "at"]
    for reduction in (reduction for reductions in passes(spec) for reduction in reductions):
        lines.append(_reduce(reduction, Body(spec, 1, indices)))
    along_rows, once = split_stores(spec)
    for stores, head in (along_rows, "EACH(at, 0, length)"), (once, "for (int at = member; at < 1; at++)"):
        lines += [f"{head} {{ {Body(spec._replace(stores=tuple(stores)), 1, indices).finish()} }}"] * bool(stores)
    header = defines(THREADS=THREADS, TEAM=team, FOLDS=LANES, TERMS=BLOCK, LANES=1)
    return signature.fill(template("rows.h"), header, body="\n".join(lines))


def _reduce(reduction: Reduction, body: Body) -> str:
    def merged_into(total: str, other: str) -> str:
        def leaf(node: Scalar) -> str:
            return other if node.detail else total

        lines, (result,) = statements((reduction.merge,), leaf)
        return f"{{ {' '.join(lines)} {total} = {result}; }}"

    state = f"s{reduction.number}"
    return template("reduction.h").substitute(
        state=state,
        initial=literal(reduction.initial),
        step=body.assign((reduction.step,), [state]),
        merge_term=merged_into(f"{state}[0]", "terms[team][k]"),
        merge_fold=merged_into("block", "folds[team][k]"),
        merge_block=merged_into("total", "block"),
    )
