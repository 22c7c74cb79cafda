"""The GPU's code for rows as short as a block: a kernel of its own, or the end of a contraction's epilogue."""

import functools
import math
import string

from isobrew.ir.extent import unsampled
from isobrew.plan.kernels import Kernel, KernelSpec
from isobrew.plan.row_passes import split_stores

from .loop import THREADS, divider
from .source import (
    Body,
    GpuDispatch,
    Signature,
    defines,
    literal,
    spec_arguments,
    statements,
    suits_four_lanes,
    template,
    unraveled,
)

_AT = "const int at = first + 4 * (MEMBER + four);"
# Teams past the end repeat the last row, since a whole warp must reach each shuffle, and store nothing.
_KERNEL = string.Template("""
KERNEL(THREADS, 1) run($parameters) {
$pointers
const bool in_range = BLOCK * (THREADS / TEAM) + THREAD / TEAM < rows;
const int row = min(BLOCK * (THREADS / TEAM) + THREAD / TEAM, rows - 1);
$body
}
""")


def dispatch(kernel: Kernel, team: int) -> GpuDispatch:
    outer = list(map(unsampled, kernel.extents[:-1]))
    rows = math.prod(outer)
    arguments = [*spec_arguments(kernel), rows, *(number for extent in outer[1:] for number in divider(extent))]
    text = _source(kernel.spec, team, suits_four_lanes(kernel))
    return GpuDispatch(text, -(-rows // (THREADS // team)), THREADS, arguments)


@functools.cache
def _source(spec: KernelSpec, team: int, is_aligned: bool) -> str:
    signature = Signature()
    signature.add_spec(spec)
    signature.integers("rows")
    signature.dividers("i", len(spec.extents) - 1)
    declarations, indices = unraveled("row", "i", spec.extents[:-1])
    each = Body(spec._replace(stores=tuple(split_stores(spec)[0])), 4, [*indices, "at"], is_aligned).finish()
    stores = f"EACH_FOUR(four) EACH_SIXTEEN(first) {{ const bool live = in_range; {_AT}\n{each} }}"
    body = "\n".join([declarations, reduce(spec, indices, is_aligned), stores])
    return signature.fill(_KERNEL, defines(THREADS=THREADS, LANES=4) + header(spec, team), body=body)


def header(spec: KernelSpec, team: int) -> str:
    return defines(TEAM=team, RUN=spec.length) + template("short_rows.h").template


def reduce(spec: KernelSpec, indices: list[str], is_aligned: bool, start: str = "") -> str:
    """The states of the row that the indices name, and if it is `in_range` its stores of one number.

    `start` runs for each four terms from `at` on.
    """
    lines, start = [], f"{_AT} {start}"
    body = Body(spec._replace(stores=tuple(split_stores(spec)[1])), 4, [*indices, "at"], is_aligned)
    for (number, initial, step), merge in zip(spec.states, spec.merges, strict=True):
        merging, (merged,) = statements((merge,), lambda leaf, n=number: f"s{n}[l]" if leaf.detail else "total")
        reduction = template("short_reduction.h").substitute(
            state=f"s{number}",
            initial=literal(initial),
            start=start,
            step=body.assign((step,), [f"s{number}"]),
            merge=f"{{ {' '.join(merging)} total = {merged}; }}",
        )
        lines.append(reduction)
    lines.append(f"{{ const bool live = in_range && !MEMBER; const int at = 0;\n{body.finish()} }}")
    return "\n".join(lines)
