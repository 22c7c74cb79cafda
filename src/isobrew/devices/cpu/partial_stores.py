"""Stores of only some of a vector's lanes.

Only AVX-512 has a quick masked store. AVX2's takes a dozen cycles on AMD's cores, and elsewhere LLVM branches on each
lane. So whole vectors get plain stores, and the first few lanes are stored in pieces.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .builder import Int, IrBuilder


class Store(NamedTuple):
    element: str
    suffix: str  # in the names of intrinsics
    align: int
    value: str
    pointer: str


class Tail(NamedTuple):
    """The lanes that come before the end of an extent."""

    mask: str
    left: str  # at least 1, and maybe more than the vector has


def store_whole(f: IrBuilder, store: Store) -> None:
    f.store(f.vector(store.element), store.value, store.pointer, store.align)


def store_masked(f: IrBuilder, store: Store, mask: str) -> None:
    element, suffix, align, value, pointer = store
    given = (f.vector(element), value), ("ptr", pointer), ("i32", align), (f.bools, mask)
    is_partial = None
    if not f.isa.has_masks:
        is_whole = f.call("i1", f"llvm.vector.reduce.and.v{f.lanes}i1", (f.bools, mask))
        with f.when(is_whole):
            store_whole(f, store)
        is_partial = f.let(f"xor i1 {is_whole}, true")
    with f.when(is_partial):
        f.call("void", f"llvm.masked.store.v{f.lanes}{suffix}.p0", *given)


def store_tails(f: IrBuilder, stores: Sequence[Store], tail: Tail) -> None:
    """Several at once, so that they share the branches."""
    if f.isa.has_masks:
        for store in stores:
            store_masked(f, store, tail.mask)
        return
    with f.when(f.compare("sge", tail.left, f.lanes)):
        for store in stores:
            store_whole(f, store)
    with f.when(f.compare("slt", tail.left, f.lanes)):
        _store_pieces(f, stores, tail.left)


def _store_pieces(f: IrBuilder, stores: Sequence[Store], count: str) -> None:
    """A piece for each bit of the count, the longest first."""
    rests = [f.variable(f.vector(store.element)) for store in stores]  # the lanes still to be stored come first
    for store, rest in zip(stores, rests, strict=True):
        f.store(f.vector(store.element), store.value, rest)
    width = f.lanes
    while width := width // 2:
        done: Int = f.integer("and", count, -2 * width)
        with f.when(f.compare("ne", f.integer("and", count, width), 0)):
            for store, rest in zip(stores, rests, strict=True):
                vector = f.vector(store.element)
                value = f.load(vector, rest)
                piece = f.shuffle(vector, value, "poison", range(width))
                f.store(f"<{width} x {store.element}>", piece, f.at(store.pointer, done, store.element), store.align)
                f.store(
                    vector, f.shuffle(vector, value, "poison", [width + lane % width for lane in range(f.lanes)]), rest
                )
