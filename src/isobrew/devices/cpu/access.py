"""A kernel's arguments, and its vector loads and stores. A vector runs along the last of a spec's extents."""

from collections.abc import Sequence

from isobrew.ir.scalar import Scalar
from isobrew.plan.kernels import Access, KernelSpec, Number, Stride, TableRef

from .builder import Int, IrBuilder
from .expressions import emit, literal

STRIP = 512  # elements of the innermost loop; an access that fails a check is diverted to this much spare memory
PARAMETERS = "ptr noalias %arguments, i64 %task, i64 %thread"


class Arguments:
    """Reads a record of 64-bit words: the spec's regions, tables and numbers, then what the schedule adds."""

    def __init__(self, f: IrBuilder, spec: KernelSpec) -> None:
        self.f, self.spec, self._next = f, spec, 0
        self.sink = f.variable(f"[{STRIP} x float]")
        self.regions = self.take("ptr", spec.region_count)
        self.tables = self.take("ptr", spec.table_count)
        self._numbers = self.take("i64", spec.number_count)
        accesses = [access for _, access in spec.loads] + [access for access, _ in spec.stores]
        self.written = {access.region for access, _ in spec.stores}
        accesses += [spec.scatter[0]] if spec.scatter else []
        self.bases = {a: f.at(self.regions[a.region], self[a.offset]) for a in accesses if a.region is not None}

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
        left = f.splat_index(f.integer("sub", self[self.spec.extents[-1]], position))
        return f.let(f"icmp slt {f.ints} {f.lane_numbers}, {left}")


class Position:
    """One vector of a kernel's work. `tail` masks the lanes past the end, if there can be any."""

    def __init__(self, arguments: Arguments, offsets: Sequence[Int], tail: str | None, along: Int = 0) -> None:
        """The vector lies `along` elements, fewer than STRIP, past where the offsets point."""
        self.along = along
        self.f, self.arguments, self.spec = arguments.f, arguments, arguments.spec
        self.offsets, self.tail, self._loads = offsets, tail, dict(arguments.spec.loads)
        self._passed: dict[int, str] = {}

    def evaluate(self, roots: tuple[Scalar, ...], states: dict[int, str]) -> list[str]:
        def leaf(node: Scalar, index: str | None = None) -> str:
            return states[node.detail] if node.op == "state" else self.load(self._loads[node.detail], index)

        return emit(self.f, roots, leaf)

    def finish(self, states: dict[int, str]) -> None:
        results = self.evaluate(tuple(result for _, result in self.spec.stores), states)
        for (access, _), result in zip(self.spec.stores, results, strict=True):
            self.store(access, result)

    def load(self, access: Access, index: str | None = None) -> str:
        f, stride, fill = self.f, self._stride(access.stride_set), literal(access.fill)
        if access.region is None:
            return self._integers(access.stride_set, access.offset)
        pointer = f.at(self.arguments.bases[access], self.offsets[access.stride_set])
        whole, by_lane = self._conditions(access, index)
        if by_lane is None and stride in (0, 1):
            if whole:
                pointer = f.choose(whole, "ptr", pointer, f.constant_memory(f"<{STRIP} x float>", fill))
            fetch = f.load if access.region in self.arguments.written else f.read
            if stride == 0:
                return f.splat("float", fetch("float", pointer))
            return fetch(f.floats, f.at(pointer, self.along))  # lanes past the end too: every buffer has slack
        mask = self._all(f.bools, [by_lane, self.tail, whole and f.splat("i1", whole)]) or "splat (i1 1)"
        rest = ("i32", 4), (f.bools, mask), (f.floats, fill)
        if stride == 1 and index is None:
            return f.call(f.floats, f"llvm.masked.load.v{f.lanes}f32.p0", ("ptr", f.at(pointer, self.along)), *rest)
        pointers = self._spread(access, pointer, index)
        return f.call(f.floats, f"llvm.masked.gather.v{f.lanes}f32.v{f.lanes}p0", pointers, *rest)

    def store(self, access: Access, value: str, index: str | None = None) -> None:
        f, stored = self.f, (self.f.floats, value)
        pointer = f.at(self.arguments.bases[access], self.offsets[access.stride_set])
        whole, by_lane = self._conditions(access, index)
        mask = self._all(f.bools, [by_lane, self.tail])
        rest = ("i32", 4), (f.bools, mask or "splat (i1 1)")
        if self._stride(access.stride_set) != 1 or index is not None:
            with f.when(whole):
                pointers = self._spread(access, pointer, index)
                f.call("void", f"llvm.masked.scatter.v{f.lanes}f32.v{f.lanes}p0", stored, pointers, *rest)
            return
        pointer = f.at(f.choose(whole, "ptr", pointer, self.arguments.sink) if whole else pointer, self.along)
        if mask:
            f.call("void", f"llvm.masked.store.v{f.lanes}f32.p0", stored, ("ptr", pointer), *rest)
        else:
            f.store(f.floats, value, pointer)

    def prefetch(self) -> None:
        """Asks for the lines that a contraction's `finish` would read or write for this row alone."""
        accesses = dict.fromkeys(self._loads.values(), False) | {access: True for access, _ in self.spec.stores}
        for access, to_write in accesses.items():
            _, along_rows, along_vector = self.spec.stride_sets[access.stride_set]
            if access.region is not None and along_vector == 1 and along_rows != 0:
                self.f.prefetch(self.f.at(self.arguments.bases[access], self.offsets[access.stride_set]), 3, to_write)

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

    def _spread(self, access: Access, pointer: str, index: str | None) -> tuple[str, str]:
        f, offsets = self.f, self._lane_offsets(access.stride_set)
        if access.lookup:
            jump = f.let(f"mul {f.ints} {index}, {f.splat_index(self.arguments[access.lookup[0]])}")
            offsets = f.let(f"add {f.ints} {offsets}, {jump}")
        return f"<{f.lanes} x ptr>", f.let(f"getelementptr float, ptr {pointer}, {f.ints} {offsets}")

    def _conditions(self, access: Access, index: str | None) -> tuple[str | None, str | None]:
        """What must hold for the whole vector, and what lane by lane."""
        f = self.f
        whole: list[str] = []
        by_lane: list[str] = []
        for number in access.checks:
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
