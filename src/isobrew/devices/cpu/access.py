"""A kernel's arguments, and its vector loads and stores. A vector runs along the last of a spec's extents."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from isobrew.ir.scalar import REAL_KINDS, Scalar
from isobrew.ir.types import KINDS, DType
from isobrew.plan.kernels import Access, KernelSpec, Number, Stride, TableRef

from .builder import ELEMENTS, Int, IrBuilder
from .expressions import emit, literal
from .neighbours import Shared
from .partial_stores import Store, Tail, store_masked, store_tails, store_whole

STRIP = 512  # elements of the innermost loop; an access that fails a check is diverted to this much spare memory
PARAMETERS = "ptr noalias %arguments, i64 %task, i64 %thread"


class _Memory(NamedTuple):
    """How LLVM spells the elements of a region."""

    stored: str
    loaded: str  # in a register, where it may be wider
    suffix: str  # in the names of intrinsics
    widening: str
    align: int

    @classmethod
    def of(cls, dtype: DType) -> "_Memory":
        kind, bits = KINDS[dtype], 8 * dtype.itemsize
        stored, suffix = (ELEMENTS[kind], f"f{bits}") if kind in REAL_KINDS else (f"i{bits}", f"i{bits}")
        return cls(stored, ELEMENTS[kind], suffix, "sext" if dtype.kind == "i" else "zext", min(dtype.itemsize, 4))


class Arguments:
    """Reads a record of 64-bit words: the spec's regions, tables and numbers, then what the schedule adds."""

    def __init__(self, f: IrBuilder, spec: KernelSpec, reach: int = 0) -> None:
        """An access may lie up to `reach` elements past the pointer that it shares."""
        self.f, self.spec, self._next, self.spare = f, spec, 0, STRIP + reach
        self.sink = f.variable(
            f"[{self.spare} x {'double' if any(t.itemsize > 4 for t in spec.region_types) else 'float'}]"
        )
        self.regions, self.memories = self.take("ptr", len(spec.region_types)), list(map(_Memory.of, spec.region_types))
        self.tails: dict[str, Tail] = {}  # by mask
        self.tables = self.take("ptr", spec.table_count)
        self._numbers = self.take("i64", spec.number_count)
        accesses = [access for _, access in spec.loads] + [access for access, _ in spec.stores]
        self.written = {access.region for access, _ in spec.stores}
        accesses += [spec.scatter[0]] if spec.scatter else []
        self.bases = {
            a: f.at(self.regions[a.region], self[a.offset], self.memories[a.region].stored)
            for a in accesses
            if a.region is not None
        }

    def take(self, kind: str, count: int) -> list[str]:
        first, self._next = self._next, self._next + count
        return [self.f.read(kind, self.f.at("%arguments", i, "i64")) for i in range(first, self._next)]

    def __getitem__(self, number: Stride) -> str:
        assert not isinstance(number, TableRef)
        return str(number) if isinstance(number, int) else self._numbers[number.position]

    def advance(self, offsets: Sequence[Int], axis: int, index: Int) -> list[Int]:
        """Moves along an axis. `offsets` has the running offset of each stride set."""
        f = self.f
        distances = [
            f.table(self.tables[stride.position], index)
            if isinstance(stride, TableRef)
            else f.multiply(index, self[stride])
            for stride in [strides[axis] for strides in self.spec.stride_sets]
        ]
        return [f.add(offset, distance) for offset, distance in zip(offsets, distances, strict=True)]

    def lanes_left(self, position: Int) -> str:
        """The mask of the lanes that come before the end of the last extent."""
        f = self.f
        left = f.integer("sub", self[self.spec.extents[-1]], position)
        mask = f.let(f"icmp slt {f.ints} {f.lane_numbers}, {f.splat_index(left)}")
        self.tails[mask] = Tail(mask, left)
        return mask


class Position:
    """One vector of a kernel's work. `tail` masks the lanes past the end, if there can be any."""

    def __init__(self, arguments: Arguments, offsets: Sequence[Int], tail: str | None, along: Int = 0) -> None:
        """The vector lies `along` elements, fewer than STRIP, past where the offsets point."""
        self.along = along
        self.f, self.arguments, self.spec = arguments.f, arguments, arguments.spec
        self.offsets, self.tail, self._loads = offsets, tail, dict(arguments.spec.loads)
        self._passed: dict[int, str] = {}
        self._shared: dict[Access, tuple[Access, int]] = {}
        self._known: Sequence[int] = ()

    def share_pointers(self, shared: Shared, passed: Sequence[int] = ()) -> None:
        """`passed` are the checks that are known to pass here."""
        self._known, loaded = passed, {access._replace(checks=()): access for access in self.arguments.bases}
        self._shared = {access: (loaded[first._replace(checks=())], distance) for access, first, distance in shared}

    def passes(self, checks: Sequence[int]) -> str:
        """For checks that are the same in all lanes."""
        whole, _ = self._conditions(next(iter(self.arguments.bases))._replace(checks=tuple(checks), lookup=None), None)
        return whole or "true"

    def evaluate(self, roots: tuple[Scalar, ...], states: dict[int, str]) -> list[str]:
        return emit(self.f, roots, functools.partial(self.leaf, states))

    def leaf(self, states: dict[int, str], node: Scalar, index: str | None = None) -> str:
        return states[node.detail] if node.op == "state" else self.load(self._loads[node.detail], index)

    def finish(self, states: dict[int, str]) -> None:
        results = self.evaluate(tuple(result for _, result in self.spec.stores), states)
        store_together([(self, access, result) for (access, _), result in zip(self.spec.stores, results, strict=True)])

    def load(self, access: Access, index: str | None = None) -> str:
        if access.region is None:
            return self._integers(access.stride_set, access.offset)
        f, memory = self.f, self.arguments.memories[access.region]
        found, stored = self._fetch(access, memory, index), f.vector(memory.stored)
        if memory.loaded == "i1":
            return f.let(f"icmp ne {stored} {found}, zeroinitializer")
        if memory.loaded == memory.stored:
            return found
        return f.let(f"{memory.widening} {stored} {found} to {f.vector(memory.loaded)}")

    def _fetch(self, access: Access, memory: _Memory, index: str | None) -> str:
        access, distance = self._shared.get(access, (access, 0))
        f, stride, (element, _, suffix, _, align) = self.f, self._stride(access.stride_set), memory
        vector, fill = f.vector(element), literal(access.fill)
        if element != memory.loaded:
            fill = f"splat ({element} {int(access.fill.detail)})"
        pointer = f.at(self.arguments.bases[access], self.offsets[access.stride_set], element)
        whole, by_lane = self._conditions(access, index)
        if by_lane is None and stride in (0, 1):
            if whole:
                pointer = f.choose(
                    whole, "ptr", pointer, f.constant_memory(f"<{self.arguments.spare} x {element}>", fill)
                )
            fetch = f.load if access.region in self.arguments.written else f.read
            if stride == 0:
                return f.splat(element, fetch(element, pointer, align))
            # Lanes past the end are read too: every buffer has slack.
            return fetch(vector, f.at(f.at(pointer, self.along, element), distance, element), align)
        mask = self._all(f.bools, [by_lane, self.tail, whole and f.splat("i1", whole)]) or "splat (i1 1)"
        rest = ("i32", align), (f.bools, mask), (vector, fill)
        if stride == 1 and index is None:
            first = "ptr", f.at(pointer, self.along, element)
            return f.call(vector, f"llvm.masked.load.v{f.lanes}{suffix}.p0", first, *rest)
        pointers = self._spread(access, element, pointer, index)
        return f.call(vector, f"llvm.masked.gather.v{f.lanes}{suffix}.v{f.lanes}p0", pointers, *rest)

    def store(self, access: Access, value: str, index: str | None = None) -> None:
        store_together([(self, access, value)], index)

    def store_unless_tail(self, access: Access, value: str, index: str | None) -> Store | None:
        """Leaves the store to the caller if it is contiguous, and masked by the tail alone."""
        access, distance = self._shared.get(access, (access, 0))
        assert access.region is not None
        f, (element, loaded, suffix, _, align) = self.f, self.arguments.memories[access.region]
        vector = f.vector(element)
        if loaded != element:
            value = f.let(f"{'zext' if loaded == 'i1' else 'trunc'} {f.vector(loaded)} {value} to {vector}")
        pointer = f.at(self.arguments.bases[access], self.offsets[access.stride_set], element)
        whole, by_lane = self._conditions(access, index)
        mask = self._all(f.bools, [by_lane, self.tail])
        if self._stride(access.stride_set) != 1 or index is not None:
            with f.when(whole):
                pointers = self._spread(access, element, pointer, index)
                rest = ("i32", align), (f.bools, mask or "splat (i1 1)")
                f.call("void", f"llvm.masked.scatter.v{f.lanes}{suffix}.v{f.lanes}p0", (vector, value), pointers, *rest)
            return None
        pointer = f.at(f.choose(whole, "ptr", pointer, self.arguments.sink) if whole else pointer, self.along, element)
        store = Store(element, suffix, align, value, f.at(pointer, distance, element))
        if not mask:
            store_whole(f, store)
        elif by_lane:
            store_masked(f, store, mask)
        else:
            return store
        return None

    def valid_lanes(self, access: Access) -> str | None:
        """The mask of those that pass the access's checks and come before the end, unless all do."""
        whole, by_lane = self._conditions(access, None)
        return self._all(self.f.bools, [by_lane, self.tail, whole and self.f.splat("i1", whole)])

    def prefetch(self) -> None:
        """Asks for the lines that a contraction's `finish` would read or write for this row alone."""
        accesses = dict.fromkeys(self._loads.values(), False) | {access: True for access, _ in self.spec.stores}
        for access, to_write in accesses.items():
            _, along_rows, along_vector = self.spec.stride_sets[access.stride_set]
            if access.region is not None and along_vector == 1 and along_rows != 0:
                base, element = self.arguments.bases[access], self.arguments.memories[access.region].stored
                self.f.prefetch(self.f.at(base, self.offsets[access.stride_set], element), 3, to_write)

    def _stride(self, stride_set: int) -> Stride:
        return self.spec.stride_sets[stride_set][len(self.spec.extents) - 1]

    def _lane_offsets(self, stride_set: int) -> str:
        f = self.f
        lanes = f.let(f"add {f.ints} {f.lane_numbers}, {f.splat_index(self.along)}")
        return f.let(f"mul {f.ints} {lanes}, {f.splat_index(self.arguments[self._stride(stride_set)])}")

    def _integers(self, stride_set: int, offset: Number) -> str:
        f = self.f
        first = f.splat_index(f.add(self.arguments[offset], self.offsets[stride_set]))
        return f.let(f"add {f.ints} {first}, {self._lane_offsets(stride_set)}")

    def _spread(self, access: Access, element: str, pointer: str, index: str | None) -> tuple[str, str]:
        f, offsets = self.f, self._lane_offsets(access.stride_set)
        if access.lookup:
            jump = f.let(f"mul {f.ints} {index}, {f.splat_index(self.arguments[access.lookup[0]])}")
            offsets = f.let(f"add {f.ints} {offsets}, {jump}")
        return f"<{f.lanes} x ptr>", f.let(f"getelementptr {element}, ptr {pointer}, {f.ints} {offsets}")

    def _conditions(self, access: Access, index: str | None) -> tuple[str | None, str | None]:
        """What must hold for the whole vector, and what lane by lane."""
        f = self.f
        whole: list[str] = []
        by_lane: list[str] = []
        for number in (number for number in access.checks if number not in self._known):
            stride_set, offset, limit = self.spec.checks[number]
            uniform, end = self._stride(stride_set) == 0, self.arguments[limit]
            if number not in self._passed:
                self._passed[number] = (
                    f.compare("ult", f.add(self.arguments[offset], self.offsets[stride_set]), end)
                    if uniform
                    else f.let(f"icmp ult {f.ints} {self._integers(stride_set, offset)}, {f.splat_index(end)}")
                )
            (whole if uniform else by_lane).append(self._passed[number])
        if access.lookup:
            by_lane.append(f.let(f"icmp ult {f.ints} {index}, {f.splat_index(self.arguments[access.lookup[1]])}"))
        return self._all("i1", whole), self._all(f.bools, by_lane)

    def _all(self, kind: str, conditions: Sequence[str | None]) -> str | None:
        result = None
        for condition in filter(None, conditions):
            result = self.f.let(f"and {kind} {result}, {condition}") if result else condition
        return result


def store_together(stores: Sequence[tuple[Position, Access, str]], index: str | None = None) -> None:
    """For positions that have the same tail."""
    left = [position.store_unless_tail(access, value, index) for position, access, value in stores]
    if any(left):
        position = stores[0][0]
        assert position.tail
        store_tails(position.f, list(filter(None, left)), position.arguments.tails[position.tail])
