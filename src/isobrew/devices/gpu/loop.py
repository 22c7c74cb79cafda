"""The GPU's kernel for maps, folds and scatters: one thread for each position, or for four."""

import functools
import math
import string

from isobrew.ir.extent import bit_length, hint, power_of_two, stays_multiple, unsampled
from isobrew.plan.kernels import Kernel, KernelSpec, NumberRef

from .source import (
    C_TYPES,
    Body,
    GpuDispatch,
    Signature,
    defines,
    literal,
    spec_arguments,
    spelled,
    statements,
    suits_four_lanes,
)

THREADS = 128
MAX_WIDE_OPERANDS = 32  # with more, four lanes no longer fit in registers
MIN_WIDE_POSITIONS = 2**17  # with fewer, more threads are worth more than wider loads
BAND = 4  # rows that neighbouring threads share in a transposition, so that they read and write runs
MAX_LIGHT_OPERANDS, MIN_LIGHT_POSITIONS = 4, 2**20  # of a map whose blocks would end faster than a GPU starts them
_KERNEL = string.Template("""
KERNEL(THREADS, 1) run($parameters) {
$pointers
UNROLL for (int turn = 0; turn < TURNS; turn++) {
const unsigned position = ((unsigned)BLOCK * TURNS + turn) * THREADS + THREAD;
const bool live = position < (unsigned)count;
if (TURNS == 1 && !live) return;
int rest = live ? position : count - 1, quotient;
$body
}}
""")


def divider(divisor: int) -> list[int]:
    """The multiplier and shift that DIVIDE takes in place of a divisor."""
    shift = bit_length(divisor - 1)
    magic = 2**32 * (power_of_two(shift) - divisor) // divisor + 1
    return [(magic + 2**31) % 2**32 - 2**31, shift]


def dispatch(kernel: Kernel) -> GpuDispatch:
    spec, extents = kernel.spec, list(map(unsampled, kernel.extents))
    is_large = hint(math.prod(extents)) >= MIN_WIDE_POSITIONS
    lanes = 4 if is_large and len(spec.loads) <= MAX_WIDE_OPERANDS and suits_four_lanes(kernel) else 1
    extents[-1] //= lanes
    band = BAND if is_large and _transposes(kernel) else 1
    count = math.prod(extents)
    if band > 1:
        extents[-2] //= band
    dividers = [number for extent in extents[1:] for number in divider(extent)]
    arguments = [*spec_arguments(kernel), count, *dividers]
    is_light = not (spec.depth or spec.scatter) and len(spec.loads) <= MAX_LIGHT_OPERANDS
    turns = 2 if is_light and hint(count) >= MIN_LIGHT_POSITIONS else 1
    return GpuDispatch(source(spec, lanes, band, turns), -(-count // (turns * THREADS)), THREADS, arguments)


def _transposes(kernel: Kernel) -> bool:
    """Whether it is a map that reads across its last extent what lies contiguous along the one before."""
    spec = kernel.spec
    if spec.depth or len(spec.extents) < 2:
        return False
    read = (spec.stride_sets[access.stride_set][-2:] for _, access in spec.loads if access.region is not None)
    crosses = any(isinstance(b, NumberRef) and isinstance(a, NumberRef) and hint(kernel.value(a)) == 1 for a, b in read)
    return crosses and stays_multiple(BAND, kernel.extents[-2])


@functools.cache
def source(spec: KernelSpec, lanes: int, band: int = 1, turns: int = 1) -> str:
    rank, signature = len(spec.extents), Signature()
    signature.add_spec(spec)
    signature.integers("count", *(f"{name}{axis}" for axis in range(1, rank) for name in ("magic", "shift")))
    lines = [f"const int in_band = rest % {band}; rest /= {band};"] * (band > 1)
    for axis in reversed(range(rank)):
        index = (
            "rest * LANES"
            if axis == rank - 1
            else f"rest * {band} + in_band"
            if axis == rank - 2 and band > 1
            else "rest"
        )
        if axis:
            lines.append(f"quotient = DIVIDE(rest, magic{axis}, shift{axis});")
            index += f" - quotient * {spelled(spec.extents[axis])}"
        lines.append(f"const int i{axis} = {index};" + " rest = quotient;" * bool(axis))

    indices = [f"i{axis}" for axis in range(rank + len(spec.depth))]
    outside, inside = Body(spec, lanes, indices[:rank]), Body(spec, lanes, indices)
    loops = [
        f"for (int {i} = 0; {i} < {spelled(extent)}; {i}++)"
        for i, extent in zip(indices[rank:], spec.depth, strict=True)
    ]
    for number, initial, _ in spec.states:
        lines.append(f"{C_TYPES[initial.kind]} s{number}[LANES] = {{{', '.join([literal(initial)] * lanes)}}};")
    if spec.scatter:
        target, entry, value = spec.scatter
        assert target.lookup
        repeats = [] if spec.condition is None else [spec.condition]
        roots = (entry, value, *repeats, *(step for _, _, step in spec.states))
        computed, (where, update, *rest) = statements(roots, inside.leaf)
        entries = spelled(target.lookup[1])
        lines.append(f"for (int e = 0; e < {entries}; e++) {outside.element(target, '0', 'e')} = 0.0f;")
        lines += [*(["for (;;)"] if repeats else loops), "{ const int l = 0;", *computed]
        lines += [f"if (!{holds}) break;" for holds in rest[:1]]
        lines += [f"s{number}[0] = {new};" for (number, _, _), new in zip(spec.states, rest[1:], strict=True)]
        lines.append(f"if ({inside.condition(target, where)}) {inside.element(target, '0', where)} += {update}; }}")
    else:
        lines += [*loops[:-1], *(f'_Pragma("unroll 8") {loop}' for loop in loops[-1:])]
        lines.append(inside.assign(tuple(step for _, _, step in spec.states), [f"s{n}" for n, _, _ in spec.states]))
        lines.append(outside.finish())
    return signature.fill(_KERNEL, defines(THREADS=THREADS, LANES=lanes, TURNS=turns), body="\n".join(lines))
