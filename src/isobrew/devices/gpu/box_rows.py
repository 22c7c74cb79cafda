"""Specialises `box_rows.h` for a kernel."""

import functools

from isobrew.ir.scalar import Scalar, leaves, state, with_states
from isobrew.plan.kernels import Access, Kernel, KernelSpec
from isobrew.plan.row_passes import split_stores

from . import short_rows
from .block_epilogue import of_reductions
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
)

RESIDENT_THREADS = 768  # on a multiprocessor, which caps the registers


def dispatch(kernel: Kernel, team: int) -> GpuDispatch:
    text = _source(kernel.spec, team, suits_four_lanes(kernel))
    return GpuDispatch(text, kernel.extents[0], kernel.spec.box * team, spec_arguments(kernel))


def _assigned(roots: tuple[Scalar, ...], targets: list[str]) -> str:
    lines, results = statements(roots, lambda leaf: f"s{leaf.detail}")
    return " ".join(["{", *lines, *(f"{to} = {result};" for to, result in zip(targets, results, strict=True)), "}"])


@functools.cache
def _source(spec: KernelSpec, team: int, is_aligned: bool) -> str:
    signature, indices, count = Signature(), ["box", "pixel", "at"], len(spec.merges)
    signature.add_spec(spec)
    (kept, _, element), *folds = spec.states[count:]
    late = [store for store in spec.stores if any(number >= kept for number in leaves((store[1],))[1])]
    rows = spec._replace(states=spec.states[:count], stores=tuple(store for store in spec.stores if store not in late))

    # From the fold on, an element is state 0. After it, the later states are what follows from the fold alone.
    steps = with_states(tuple(step for _, _, step in folds), {state(kept): 0})
    results = with_states(tuple(result for _, result in late), {state(kept): 0})
    of_channel = of_reductions(results)
    results = with_states(results, {part: number for number, part in enumerate(of_channel, 1)})
    stores = list(zip((access for access, _ in late), results, strict=True))
    of_boxes = [store for store in stores if spec.stride_sets[store[0].stride_set][1] == 0]

    def body(stores: list[tuple[Access, Scalar]]) -> Body:
        return Body(spec._replace(stores=tuple(stores)), 4, indices, is_aligned)

    threads = spec.box * team
    header = short_rows.header(spec, team) + defines(
        THREADS=threads, RESIDENT=RESIDENT_THREADS // threads, BOX=spec.box, LANES=4, OF_CHANNEL=len(of_channel) or 1
    )
    return signature.fill(
        template("box_rows.h"),
        header,
        reduce=short_rows.reduce(rows, indices[:2], is_aligned),
        keep=body([]).assign((element,), ["kept"]),
        finish_rows=body(split_stores(rows)[0]).finish(),
        start=" ".join(f"float s{number} = {literal(initial)};" for number, initial, _ in folds),
        step=_assigned(steps, [f"s{number}" for number, _, _ in folds]),
        leave=_assigned(of_channel, [f"of_channel[{k}][channel]" for k in range(len(of_channel))]),
        take=" ".join(f"FOUR(s{k + 1}, of_channel[{k}][at])" for k in range(len(of_channel))),
        finish_boxes=body(of_boxes).finish(),
        finish_elements=body([store for store in stores if store not in of_boxes]).finish(),
    )
