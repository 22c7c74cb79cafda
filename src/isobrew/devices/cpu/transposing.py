"""The CPU's kernel for maps and folds that read across their vectors. It transposes squares instead of gathering."""

import contextlib
from collections.abc import Iterator

from isobrew.ir.extent import is_symbolic
from isobrew.ir.types import FLOAT32
from isobrew.plan.kernels import Access, Kernel, KernelSpec, NumberRef

from . import loop
from .access import PARAMETERS, STRIP, Arguments, Position
from .builder import Int, IrBuilder
from .expressions import literal
from .isa import InstructionSet

MIN_EXTENT = 8  # with fewer, gathering is as quick
MAX_SQUARES = 4


def loads_of(kernel: Kernel) -> tuple[int, ...]:
    """The operands that lie side by side along a fold's one axis, or a map's last but one, and not along the last."""
    spec, last = kernel.spec, len(kernel.spec.extents) - 1
    across = last + 1 if spec.depth else last - 1
    if spec.scatter or spec.merges or len(spec.depth) != bool(spec.states) or across < 0:
        return ()
    extent = kernel.value((*spec.extents, *spec.depth)[across])

    def suits(access: Access) -> bool:
        strides = spec.stride_sets[access.stride_set]
        if not (isinstance(strides[last], NumberRef) and isinstance(number := strides[across], NumberRef)):
            return False
        if access.region is None or access.lookup or spec.region_types[access.region] != FLOAT32:
            return False
        checks_stay = all(spec.stride_sets[spec.checks[k].stride_set][across] == 0 for k in access.checks)
        return checks_stay and not is_symbolic(kernel.value(number)) and kernel.value(number) == 1

    found = tuple(number for number, access in spec.loads if suits(access))
    return found if 0 < len(found) <= MAX_SQUARES and (is_symbolic(extent) or extent >= MIN_EXTENT) else ()


def source(spec: KernelSpec, has_tail: bool, transposed: tuple[int, ...], isa: InstructionSet) -> str:
    """It takes the arguments of `loop.source`, which it is if no operand is transposed."""
    if not transposed:
        return loop.source(spec, has_tail, isa)
    f = IrBuilder(isa, PARAMETERS)
    arguments, last = Arguments(f, spec), len(spec.extents) - 1
    *outer, middle, length = ["1"] * (not last) + [arguments[extent] for extent in spec.extents]
    outer_parts, middle_parts, last_parts = arguments.take("i64", 3)
    rest, last_part = f.divide("%task", last_parts)
    outer_part, middle_part = f.divide(rest, middle_parts)
    vectors = f.share(f.integer("udiv", f.add(length, isa.lanes - 1), isa.lanes), last_part, last_parts)
    count: Int = 1
    for extent in outer:
        count = f.multiply(extent, count)
    with f.loop(*f.share(count, outer_part, outer_parts)) as rest:
        offsets: list[Int] = [0] * len(spec.stride_sets)
        for axis in reversed(range(len(outer))):
            rest, index = f.divide(rest, outer[axis]) if axis else ("", rest)
            offsets = arguments.advance(offsets, axis, index)
        start, stop = f.share(middle, middle_part, middle_parts)
        with f.loop(start, stop, 1 if spec.depth else isa.lanes) as row, f.loop(*vectors) as vector:
            at = f.multiply(vector, isa.lanes)
            offsets = arguments.advance(arguments.advance(offsets, last - 1, row) if last else offsets, last, at)
            position = Position(arguments, offsets, arguments.lanes_left(at) if has_tail else None)
            if spec.depth:
                position.finish(_fold(position, transposed))
            else:
                with _square(position, transposed, last - 1, f.integer("sub", stop, row)) as inside:
                    inside.finish({})
    return f.text()


def _fold(outside: Position, transposed: tuple[int, ...]) -> dict[int, str]:
    f, arguments, slots = outside.f, outside.arguments, loop.new_states(outside)
    depth, axis = arguments[outside.spec.depth[0]], len(outside.spec.extents)
    with f.when(f.compare("sgt", depth, 0)), f.loop(0, depth, f.lanes) as k:
        corner = Position(arguments, arguments.advance(outside.offsets, axis, k), outside.tail)
        with _square(corner, transposed, axis, f.integer("sub", depth, k)) as inside:
            loop.step(inside, slots)
    return {number: f.load(*slot) for number, slot in slots.items()}


class _InSquare(Position):
    vectors: dict[Access, str]

    def load(self, access: Access, index: str | None = None) -> str:
        return self.vectors.get(access) or super().load(access, index)


@contextlib.contextmanager
def _square(corner: Position, transposed: tuple[int, ...], axis: int, left: Int) -> Iterator[Position]:
    """A loop along the axis over as many positions as a vector has lanes, or as are left."""
    f, arguments, loads = corner.f, corner.arguments, dict(corner.spec.loads)
    squares = {loads[number]: f.variable(f"[{f.lanes} x {f.floats}]") for number in transposed}
    for access, square in squares.items():
        for k, vector in enumerate(f.transposed(_lines(corner, access))):
            f.store(f.floats, vector, f.at(square, k * f.lanes))
    with f.loop(0, f.least(left, f.lanes)) as i:
        inside = _InSquare(arguments, arguments.advance(corner.offsets, axis, i), corner.tail)
        inside.vectors = {a: f.load(f.floats, f.at(square, f.multiply(i, f.lanes))) for a, square in squares.items()}
        yield inside


def _lines(corner: Position, access: Access) -> list[str]:
    """For each lane, a vector from its element on. Those past the end are read too: every buffer has slack."""
    f, arguments = corner.f, corner.arguments
    first = f.at(arguments.bases[access], corner.offsets[access.stride_set])
    stride = arguments[corner.spec.stride_sets[access.stride_set][len(corner.spec.extents) - 1]]
    lines, mask = [f.variable(f.floats) for _ in range(f.lanes)], corner.valid_lanes(access)
    is_whole = mask and f.call("i1", f"llvm.vector.reduce.and.v{f.lanes}i1", (f.bools, mask))
    with f.when(is_whole):
        for lane, line in enumerate(lines):
            f.store(f.floats, f.load(f.floats, f.at(first, f.multiply(stride, lane))), line)
    if mask:
        fill = f.constant_memory(f"<{STRIP} x float>", literal(access.fill))
        with f.when(f.let(f"xor i1 {is_whole}, true")):
            for lane, line in enumerate(lines):
                is_valid = f.let(f"extractelement {f.bools} {mask}, i32 {lane}")
                pointer = f.choose(is_valid, "ptr", f.at(first, f.multiply(stride, lane)), fill)
                f.store(f.floats, f.load(f.floats, pointer), line)
    return [f.load(f.floats, line) for line in lines]
