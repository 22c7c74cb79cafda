"""Specialises `box_rows.h` for a kernel."""

import functools

from isobrew.ir.scalar import Scalar, leaves, state, with_states
from isobrew.plan.kernels import Kernel, KernelSpec
from isobrew.plan.row_passes import split_stores

from . import short_rows
from .block_epilogue import Stores, hoisted, stores_with_states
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

RESIDENT_THREADS = 1024  # on a multiprocessor, which caps the registers
MAX_RESIDENT = 16


def dispatch(kernel: Kernel) -> GpuDispatch:
    text = _source(kernel.spec, suits_four_lanes(kernel))
    return GpuDispatch(text, kernel.extents[0], _threads(kernel.spec), spec_arguments(kernel))


def _threads(spec: KernelSpec) -> int:
    return spec.box * spec.length // 16


def _assigned(roots: tuple[Scalar, ...], targets: list[str]) -> str:
    lines, results = statements(roots, lambda leaf: f"s{leaf.detail}")
    return " ".join(["{", *lines, *(f"{to} = {result};" for to, result in zip(targets, results, strict=True)), "}"])


@functools.cache
def _source(spec: KernelSpec, is_aligned: bool) -> str:
    signature, indices, count = Signature(), ["box", "pixel", "at"], len(spec.merges)
    signature.add_spec(spec)
    kept, _, element = spec.states[count]
    # From here on the element is state 0, and the others are one higher.
    numbers = {state(number): number + 1 for number, _, _ in spec.states} | {state(kept): 0, element: 0}
    steps = with_states(tuple(step for _, _, step in spec.states), numbers)
    states = tuple((number + 1, initial, step) for (number, initial, _), step in zip(spec.states, steps, strict=True))
    folds = states[count + 1 :]
    each, once = split_stores(spec._replace(stores=tuple(stores_with_states(spec.stores, numbers))))
    last_states = [max(leaves((result,))[1], default=0) for _, result in each]
    early = [store for store, last in zip(each, last_states, strict=True) if last == 0]
    of_row, by_rows = hoisted([store for store, last in zip(each, last_states, strict=True) if 0 < last <= kept])
    of_channel, by_folds = hoisted([store for store, last in zip(each, last_states, strict=True) if last > kept])
    of_boxes = [store for store in by_folds if spec.stride_sets[store[0].stride_set][1] == 0]

    def body(stores: Stores = ()) -> Body:
        return Body(spec._replace(stores=tuple(stores)), 4, indices, is_aligned)

    reducing = spec._replace(states=states[:count], stores=tuple(once))
    lines = [short_rows.reduce(reducing, indices[:2], is_aligned, "FOUR(s0, elements[pixel][at])")]
    for k, part in enumerate(of_row):
        lines.append(f"{{ float part[LANES]; {body().assign((part,), ['part'])} of_row[{k}][pixel] = part[0]; }}")
    held = (f"const float s{k + 1}[4] = {{{', '.join([f'of_row[{k}][pixel]'] * 4)}}};" for k in range(len(of_row)))
    header = short_rows.header(spec, team=1) + defines(
        THREADS=_threads(spec),
        RESIDENT=min(RESIDENT_THREADS // _threads(spec), MAX_RESIDENT),
        BOX=spec.box,
        LANES=4,
        OF_CHANNEL=len(of_channel) or 1,
        OF_ROW=len(of_row) or 1,
    )
    return signature.fill(
        template("box_rows.h"),
        header,
        keep=body().assign((element,), ["kept[turn]"]),
        finish_early=body(early).finish(),
        reduce="\n".join(lines),
        start=" ".join(f"float s{number} = {literal(initial)};" for number, initial, _ in folds),
        step=_assigned(tuple(step for _, _, step in folds), [f"s{number}" for number, _, _ in folds]),
        leave=_assigned(of_channel, [f"of_channel[{k}][channel]" for k in range(len(of_channel))]),
        finish_rows="\n".join([*held, body(by_rows).finish()]),
        take=" ".join(f"FOUR(s{k + 1}, of_channel[{k}][at])" for k in range(len(of_channel))),
        finish_boxes=body(of_boxes).finish(),
        finish_elements=body([store for store in by_folds if store not in of_boxes]).finish(),
    )
