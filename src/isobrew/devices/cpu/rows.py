"""The CPU's kernel for reductions along rows with their maps. A few rows go through all passes in the nearest cache.

Vectors run along a row. What is computed once for each row, from the merging of its folds on, has a row in each lane.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator

from isobrew.ir.extent import is_symbolic
from isobrew.ir.functions import DEFINITIONS, expanded
from isobrew.ir.rows import BLOCK, LANES
from isobrew.ir.scalar import Scalar, leaves, ordered, rewrite, state, with_states
from isobrew.plan.kernels import Access, Kernel, KernelSpec
from isobrew.plan.row_passes import Reduction, passes, split_stores

from .access import PARAMETERS, Arguments, Position
from .builder import Int, IrBuilder
from .expressions import emit, emit_together, literal
from .isa import InstructionSet

MIN_KEPT_OPERATIONS = 8  # with fewer, computing an expression again is as quick as storing it
KEPT = -1  # the number of the state that stands for the kept expression; those of a row's own numbers follow it
SHORT = 64  # elements, as in a block that is rounded
TOGETHER = 4  # vectors of a short row whose stores are interleaved


def specialized(kernel: Kernel) -> KernelSpec:
    """With the length of short rows compiled in, which spares their loops, unless the work on them is long."""
    spec, length = kernel.spec, kernel.value(kernel.spec.extents[-1])
    if not spec.merges or is_symbolic(length) or length > SHORT or length % LANES:
        return spec
    roots = [*(step for _, _, step in spec.states), *(result for _, result in spec.stores)]
    is_long = any(node.op in DEFINITIONS for node in ordered(roots))
    return spec if is_long else spec._replace(extents=(*spec.extents[:-1], int(length)))


def row_source(spec: KernelSpec, has_tail: bool, isa: InstructionSet) -> str:
    f = IrBuilder(isa, PARAMETERS)
    arguments = Arguments(f, spec)
    *outer, middle, _ = (arguments[extent] for extent in spec.extents)
    outer_parts, middle_parts = arguments.take("i64", 2)
    outer_part, middle_part = f.divide("%task", middle_parts)
    count: Int = 1
    for extent in outer:
        count = f.multiply(extent, count)
    (first, end), (start, stop) = f.share(count, outer_part, outer_parts), f.share(middle, middle_part, middle_parts)
    group = _Group(arguments, has_tail)
    with f.loop(first, end) as line:
        offsets: list[Int] = [0] * len(spec.stride_sets)
        rest = line
        for axis in reversed(range(len(outer))):
            rest, index = f.divide(rest, outer[axis]) if axis else ("", rest)
            offsets = arguments.advance(offsets, axis, index)
        with f.loop(start, stop) as row:
            is_full = group.add(arguments.advance(offsets, len(outer), row))
            is_last = f.compare("eq", f.add(f.add(line, row), 2), f.add(end, stop))
            with f.when(f.let(f"or i1 {is_full}, {is_last}")):
                group.run()
    return f.text()


def _worth_keeping(spec: KernelSpec, last_pass: list[Reduction]) -> tuple[Access, Scalar] | None:
    """An output that can hold the costliest expression which the last pass shares with the stores, and that."""
    along_rows, _ = split_stores(spec)
    shared = set(ordered(step for _, _, step, _ in last_pass)).intersection(ordered(r for _, r in along_rows))
    varying = {i for i, access in spec.loads if spec.stride_sets[access.stride_set][-1] != 0}
    own = {reduction.number for reduction in last_pass}

    def operations(root: Scalar) -> int:
        if root.kind != "float" or root not in shared or own.intersection(leaves((root,))[1]):
            return 0
        found: set[Scalar] = set()
        for node in ordered(expanded((root,))):
            if (node.op == "load" and node.detail in varying) or found.intersection(node.args):
                found.add(node)
        return len(found)

    kept = max(ordered(result for _, result in along_rows), key=operations, default=None)
    places = [a for a, result in along_rows if result.kind == "float" and spec.stride_sets[a.stride_set][-1] == 1]
    return (places[0], kept) if places and kept is not None and operations(kept) >= MIN_KEPT_OPERATIONS else None


class _Group:
    """As many rows as a vector has lanes, or fewer."""

    def __init__(self, arguments: Arguments, has_tail: bool) -> None:
        f, spec = arguments.f, arguments.spec
        self.f, self.spec, self.arguments = f, spec, arguments
        self._has_tail, self._length = has_tail, arguments[spec.extents[-1]]
        self._short = spec.extents[-1] if isinstance(spec.extents[-1], int) else 0
        self._count, self._offsets = f.variable("i64"), [f.variable(f"[{f.lanes} x i64]") for _ in spec.stride_sets]
        self._folds = {number: f.variable(f"[{f.lanes * LANES} x float]") for number, _, _ in spec.states}
        self._finished: dict[int, str] = {}  # each state, with a lane for each row
        f.store("i64", 0, self._count)
        for folds in self._folds.values():  # lanes without a row must hold no subnormal, which would be slow
            f.store(f"<{f.lanes * LANES} x float>", "zeroinitializer", folds)

    def add(self, offsets: list[Int]) -> str:
        """Takes the row that the offsets point to, and says whether the group is then full."""
        f, count = self.f, self.f.load("i64", self._count)
        for offset, places in zip(offsets, self._offsets, strict=True):
            f.store("i64", offset, f.at(places, count, "i64"))
        f.store("i64", f.add(count, 1), self._count)
        return f.compare("eq", count, f.lanes - 1)

    def run(self) -> None:
        all_passes = passes(self.spec)
        kept = _worth_keeping(self.spec, all_passes[-1])
        for reductions in all_passes:
            self._reduce(reductions, kept if reductions is all_passes[-1] else None)
        self._store(kept)
        self.f.store("i64", 0, self._count)

    def _hoisted(self, roots: tuple[Scalar, ...]) -> tuple[tuple[Scalar, ...], dict[int, str]]:
        """Computes what follows from finished states alone. New states stand for it, and lie where the table says."""
        f, constants, of_row = self.f, set[Scalar](), set[Scalar]()
        for node in ordered(roots):
            if node.op in ("load", "lookup") or (node.op == "state" and node.detail not in self._finished):
                continue
            if node.op != "state" and constants.issuperset(node.args):
                constants.add(node)
            elif all(arg in constants or arg in of_row for arg in node.args):
                of_row.add(node)
        numbers = {
            node: KEPT - k for k, node in enumerate(ordered(roots), 1) if node in of_row and node.kind == "float"
        }
        roots = with_states(roots, numbers)
        used = {node: number for node, number in numbers.items() if number in leaves(roots)[1]}
        places = {number: f.variable(f.floats) for number in used.values()}
        for place, found in zip(places.values(), emit(f, tuple(used), lambda n: self._finished[n.detail]), strict=True):
            f.store(f.floats, found, place)
        return roots, places

    @contextlib.contextmanager
    def _rows(self, places: dict[int, str]) -> Iterator[tuple[str, list[Int], dict[int, str]]]:
        """A loop over the rows, which gives each one's index, offsets and hoisted states."""
        f = self.f
        with f.loop(0, f.load("i64", self._count)) as row:
            states = {n: f.splat("float", f.load("float", f.at(at, row))) for n, at in places.items()}
            yield row, [f.load("i64", f.at(offsets, row, "i64")) for offsets in self._offsets], states

    def _position(self, offsets: list[Int], index: Int) -> Position:
        tail = self.arguments.lanes_left(index) if self._has_tail else None
        return Position(self.arguments, self.arguments.advance(offsets, len(self.spec.extents) - 1, index), tail)

    def _vectors(self, block: str, end: str) -> Iterator[tuple[Int, int]]:
        """Where each vector of a block of the tree starts, and its first fold. The caller's code goes in a loop."""
        f = self.f
        if self._short:
            yield from ((index, index % LANES) for index in range(0, self._short, f.lanes))
            return
        with f.loop(block, end, LANES) as first:
            for lane in range(0, LANES, f.lanes):
                index = f.add(first, lane)
                with f.when(f.compare("slt", index, end) if lane else None):
                    yield index, lane

    def _variables(self, reductions: list[Reduction]) -> dict[int, str]:
        slots = {reduction.number: self.f.variable(self.f.floats) for reduction in reductions}
        for reduction in reductions:
            self.f.store(self.f.floats, literal(reduction.initial), slots[reduction.number])
        return slots

    def _reduce(self, reductions: list[Reduction], kept: tuple[Access, Scalar] | None) -> None:
        f, totals = self.f, self._variables(reductions)
        steps, places = self._hoisted((*(r.step for r in reductions), *(kept[1:] if kept else ())))
        with f.loop(0, self._length, BLOCK) as block:
            end = f.least(f.add(block, BLOCK), self._length)
            with self._rows(places) as (row, offsets, states):
                vectors = {lane: self._variables(reductions) for lane in range(0, LANES, f.lanes)}
                for index, lane in self._vectors(block, end):
                    self._step(self._position(offsets, index), steps, states, vectors[lane], kept)
                for (lane, slots), number in itertools.product(vectors.items(), totals):
                    place = f.at(self._folds[number], f.add(f.multiply(row, LANES), lane))
                    f.store(f.floats, f.load(f.floats, slots[number]), place)
            for reduction in reductions:
                merge, total = functools.partial(self._merged, reduction), totals[reduction.number]
                merged = functools.reduce(merge, self._across_rows(reduction), literal(reduction.initial))
                f.store(f.floats, merge(f.load(f.floats, total), merged), total)
        self._finished |= {number: f.load(f.floats, total) for number, total in totals.items()}

    def _step(
        self,
        position: Position,
        steps: tuple[Scalar, ...],
        states: dict[int, str],
        slots: dict[int, str],
        kept: tuple[Access, Scalar] | None,
    ) -> None:
        """Of one vector of the tree's folds."""
        f, before = self.f, {number: self.f.load(self.f.floats, slot) for number, slot in slots.items()}
        after = position.evaluate(steps, states | before)
        for slot, old, new in zip(slots.values(), before.values(), after, strict=False):
            if position.tail:
                new = f.let(f"select {f.bools} {position.tail}, {f.floats} {new}, {f.floats} {old}")
            f.store(f.floats, new, slot)
        if kept:
            position.store(kept[0], after[-1])

    def _across_rows(self, reduction: Reduction) -> Iterator[str]:
        """The result of each fold in turn, with a lane for each row."""
        f, folds = self.f, self._folds[reduction.number]
        for lane in range(0, LANES, f.lanes):
            yield from f.transposed([f.load(f.floats, f.at(folds, row * LANES + lane)) for row in range(f.lanes)])

    def _merged(self, reduction: Reduction, *pair: str) -> str:
        return emit(self.f, (reduction.merge,), lambda node: pair[node.detail])[0]

    def _store(self, kept: tuple[Access, Scalar] | None) -> None:
        f, (along_rows, once) = self.f, split_stores(self.spec)
        results = rewrite(tuple(r for _, r in along_rows), lambda n: state(KEPT) if kept and n is kept[1] else n)
        results, places = self._hoisted((*(result for _, result in once), *results))

        with self._rows(places) as (_, offsets, states):
            if once:
                first_lane = f.let(f"icmp eq {f.ints} {f.lane_numbers}, zeroinitializer")
                _store([Position(self.arguments, offsets, first_lane)], once, results[: len(once)], states, None)
            results = results[len(once) :]
            if along_rows and self._short:
                positions = [self._position(offsets, index) for index in range(0, self._short, f.lanes)]
                for k in range(0, len(positions), TOGETHER):
                    _store(positions[k : k + TOGETHER], along_rows, results, states, kept)
            elif along_rows:
                with f.loop(0, self._length, f.lanes) as index:
                    _store([self._position(offsets, index)], along_rows, results, states, kept)


def _store(
    positions: list[Position],
    stores: list[tuple[Access, Scalar]],
    results: tuple[Scalar, ...],
    states: dict[int, str],
    kept: tuple[Access, Scalar] | None,
) -> None:
    given = [functools.partial(p.leaf, states | ({KEPT: p.load(kept[0])} if kept else {})) for p in positions]
    for position, values in zip(positions, emit_together(positions[0].f, results, given), strict=True):
        for (access, _), value in zip(stores, values, strict=True):
            position.store(access, value)
