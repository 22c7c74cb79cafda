"""Cuts the epilogue of a contraction over blocks into passes over the tile of sums: one, or three if it reduces."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from isobrew.ir.scalar import Scalar, leaves, ordered, state, with_states
from isobrew.plan.kernels import Access, KernelSpec
from isobrew.plan.row_passes import split_stores

MAX_STREAMS = 2
Stores = Sequence[tuple[Access, Scalar]]


class Passes(NamedTuple):
    streams: tuple[Scalar, ...]  # loads of a number for each sum, which the first pass has as its states from 1 on
    at_once: KernelSpec  # the stores that need no reduction
    kept: Scalar  # what then takes each sum's place, and is state 0 of the later passes
    reducing: KernelSpec  # the reductions, and the stores of one number for each run
    of_run: tuple[Scalar, ...]  # what the last pass needs of the reductions, and has as its states from 1 on
    last: KernelSpec


def _kept(roots: tuple[Scalar, ...]) -> Scalar:
    """The last number through which alone the expressions depend on the sum."""
    floats = (each for each in reversed(ordered(roots)) if each.kind == "float" and leaves((each,))[1] == (0,))
    return next((each for each in floats if 0 not in leaves(with_states(roots, {each: -1}))[1]), state(0))


def _of_reductions(roots: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
    """The largest parts that follow from the reductions alone, which are the states from 1 on."""
    reached, found = set(roots), []
    for each in reversed(ordered(roots)):
        loads, states = leaves((each,))
        if each in reached and each.kind == "float" and states and not loads and 0 not in states:
            found.append(each)
        elif each in reached:
            reached.update(each.args)
    return tuple(found)


def stores_with_states(stores: Stores, numbers: dict[Scalar, int]) -> Stores:
    results = with_states(tuple(result for _, result in stores), numbers)
    return list(zip((access for access, _ in stores), results, strict=True))


def hoisted(stores: Stores) -> tuple[tuple[Scalar, ...], Stores]:
    """What follows from the reductions alone, and the stores with that as their states from 1 on."""
    parts = _of_reductions(tuple(result for _, result in stores))
    return parts, stores_with_states(stores, {part: number for number, part in enumerate(parts, 1)})


def _streams(spec: KernelSpec, roots: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
    def is_stream(access: Access) -> bool:
        _, rows, _, columns = spec.stride_sets[access.stride_set]
        return access.region is not None and not access.checks and rows != 0 and columns == 1

    floats = (each for each in ordered(roots) if (each.op, each.kind) == ("load", "float"))
    return tuple(each for each in floats if is_stream(dict(spec.loads)[each.detail]))[:MAX_STREAMS]


@functools.cache
def in_passes(spec: KernelSpec) -> Passes:
    each, once = split_stores(spec) if spec.length else (list(spec.stores), [])
    late = [store for store in each if any(leaves((store[1],))[1])]
    roots = (*(step for _, _, step in spec.states), *(result for _, result in once + late))
    kept = _kept(roots)
    rest = iter(with_states(roots, {kept: 0}))
    states = tuple((number, initial, next(rest)) for number, initial, _ in spec.states)
    reducing = spec._replace(states=states, stores=tuple((access, next(rest)) for access, _ in once))
    of_run, by_runs = hoisted([(access, next(rest)) for access, _ in late])
    last = spec._replace(stores=tuple(by_runs))
    early = [store for store in each if store not in late]
    streams = _streams(spec, first := (kept, *(result for _, result in early)))
    kept, *found = with_states(first, {load: number for number, load in enumerate(streams, 1)})
    at_once = spec._replace(stores=tuple(zip((access for access, _ in early), found, strict=True)))
    return Passes(streams, at_once, kept, reducing, of_run, last)
