"""The CPU's kernel for reductions along rows with their maps. A few rows go through all passes in the nearest cache."""

import contextlib
from collections.abc import Iterator

from isobrew.ir.functions import expanded
from isobrew.ir.rows import BLOCK, LANES
from isobrew.ir.scalar import Scalar, leaves, ordered, rewrite, state
from isobrew.plan.kernels import Access, KernelSpec
from isobrew.plan.row_passes import Reduction, passes, split_stores

from .access import PARAMETERS, Arguments, Position
from .builder import Int, IrBuilder
from .expressions import emit, literal
from .isa import InstructionSet

GROUP = 8  # rows that take a pass together, so that one row's chain of additions overlaps the next one's
MIN_KEPT_OPERATIONS = 8  # with fewer, computing an expression again is as quick as storing it
KEPT = -1  # the number of the state that stands for the kept expression


def row_source(spec: KernelSpec, has_tail: bool, isa: InstructionSet) -> str:
    f = IrBuilder(isa, PARAMETERS)
    arguments = Arguments(f, spec)
    *outer, middle, _ = (arguments[extent] for extent in spec.extents)
    outer_parts, middle_parts = arguments.take("i64", 2)
    outer_part, middle_part = f.divide("%task", middle_parts)
    count: Int = 1
    for extent in outer:
        count = f.multiply(extent, count)
    with f.loop(*f.share(count, outer_part, outer_parts)) as rest:
        offsets: list[Int] = [0] * len(spec.stride_sets)
        for axis in reversed(range(len(outer))):
            rest, index = f.divide(rest, outer[axis]) if axis else ("", rest)
            offsets = arguments.advance(offsets, axis, index)
        start, stop = f.share(middle, middle_part, middle_parts)
        with f.loop(start, stop, GROUP) as first:
            rows = f.least(f.integer("sub", stop, first), GROUP)
            _Group(arguments, arguments.advance(offsets, len(outer), first), rows, has_tail).run()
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
    """Up to GROUP rows, the first of which the offsets point to."""

    def __init__(self, arguments: Arguments, offsets: list[Int], rows: Int, has_tail: bool) -> None:
        self.f, self.spec, self.arguments = arguments.f, arguments.spec, arguments
        self._offsets, self._count, self._has_tail = offsets, rows, has_tail
        self._length = arguments[self.spec.extents[-1]]
        self._finished: dict[int, str] = {}  # each state's number for each row

    def run(self) -> None:
        all_passes = passes(self.spec)
        kept = _worth_keeping(self.spec, all_passes[-1])
        for reductions in all_passes:
            self._reduce(reductions, kept if reductions is all_passes[-1] else None)
        self._store(kept)

    @contextlib.contextmanager
    def _rows(self) -> Iterator[tuple[str, list[Int], dict[int, str]]]:
        """A loop over the rows, which gives each one's index, offsets and finished states."""
        f = self.f
        with f.loop(0, self._count) as row:
            states = {n: f.splat("float", f.load("float", f.at(at, row))) for n, at in self._finished.items()}
            yield row, self.arguments.advance(self._offsets, len(self.spec.extents) - 2, row), states

    def _position(self, offsets: list[Int], index: Int) -> Position:
        tail = self.arguments.lanes_left(index) if self._has_tail else None
        return Position(self.arguments, self.arguments.advance(offsets, len(self.spec.extents) - 1, index), tail)

    def _variables(self, reductions: list[Reduction]) -> list[str]:
        slots = [self.f.variable(self.f.floats) for _ in reductions]
        for slot, reduction in zip(slots, reductions, strict=True):
            self.f.store(self.f.floats, literal(reduction.initial), slot)
        return slots

    def _reduce(self, reductions: list[Reduction], kept: tuple[Access, Scalar] | None) -> None:
        f = self.f
        lanes, finished = ([f.variable(f"[{n} x float]") for _ in reductions] for n in (LANES, GROUP))
        with self._rows() as (row, offsets, states):
            totals = self._variables(reductions)
            with f.loop(0, self._length, BLOCK) as block:
                end = f.least(f.add(block, BLOCK), self._length)
                with f.loop(0, LANES, f.lanes) as lane:
                    folds = self._fold(reductions, offsets, states, f.add(block, lane), end, kept)
                    for partial, fold in zip(lanes, folds, strict=True):
                        f.store(f.floats, fold, f.at(partial, lane))
                for reduction, partial, total in zip(reductions, lanes, totals, strict=True):
                    merged = literal(reduction.initial)
                    for k in range(LANES):
                        merged = self._merged(reduction, merged, f.splat("float", f.load("float", f.at(partial, k))))
                    f.store(f.floats, self._merged(reduction, f.load(f.floats, total), merged), total)
            for total, results in zip(totals, finished, strict=True):
                f.store(
                    "float", f.let(f"extractelement {f.floats} {f.load(f.floats, total)}, i32 0"), f.at(results, row)
                )
        self._finished |= {reduction.number: at for reduction, at in zip(reductions, finished, strict=True)}

    def _fold(
        self,
        reductions: list[Reduction],
        offsets: list[Int],
        states: dict[int, str],
        start: Int,
        end: str,
        kept: tuple[Access, Scalar] | None,
    ) -> list[str]:
        """One vector of the tree's folds."""
        f, slots = self.f, self._variables(reductions)
        with f.when(f.compare("slt", start, end)), f.loop(start, end, LANES) as index:
            position = self._position(offsets, index)
            before = {r.number: f.load(f.floats, slot) for r, slot in zip(reductions, slots, strict=True)}
            after = position.evaluate((*(r.step for r in reductions), *(kept[1:] if kept else ())), states | before)
            for slot, old, new in zip(slots, before.values(), after, strict=False):
                if position.tail:
                    new = f.let(f"select {f.bools} {position.tail}, {f.floats} {new}, {f.floats} {old}")
                f.store(f.floats, new, slot)
            if kept:
                position.store(kept[0], after[-1])
        return [f.load(f.floats, slot) for slot in slots]

    def _merged(self, reduction: Reduction, *pair: str) -> str:
        return emit(self.f, (reduction.merge,), lambda node: pair[node.detail])[0]

    def _store(self, kept: tuple[Access, Scalar] | None) -> None:
        f, (along_rows, once) = self.f, split_stores(self.spec)

        def store(position: Position, stores: list[tuple[Access, Scalar]], states: dict[int, str]) -> None:
            results = tuple(result for _, result in stores)
            if kept and KEPT in states:
                results = rewrite(results, lambda node: state(KEPT) if node is kept[1] else node)
            for (access, _), value in zip(stores, position.evaluate(results, states), strict=True):
                position.store(access, value)

        with self._rows() as (_, offsets, states):
            if once:
                first_lane = f.let(f"icmp eq {f.ints} {f.lane_numbers}, zeroinitializer")
                store(Position(self.arguments, offsets, first_lane), once, states)
            if along_rows:
                with f.loop(0, self._length, f.lanes) as index:
                    position = self._position(offsets, index)
                    store(position, along_rows, states | ({KEPT: position.load(kept[0])} if kept else {}))
