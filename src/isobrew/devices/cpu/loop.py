"""The CPU's kernel for maps, folds and scatters, and how its work is cut into tasks."""

import contextlib
import functools
import math

from isobrew.ir.extent import greatest, least, stays_multiple, unsampled
from isobrew.ir.rows import LANES
from isobrew.ir.scalar import Scalar
from isobrew.plan.kernels import Kernel, KernelSpec

from .access import PARAMETERS, STRIP, Arguments, Position
from .builder import ELEMENTS, Int, IrBuilder
from .expressions import literal
from .isa import InstructionSet
from .neighbours import Neighbours, Shared
from .rows import row_source

TASK_ACCESSES = 6000  # vector loads and stores that make a task worth handing to another thread
SHARE_ACCESSES = 500  # and a thread's first task, which finds the data in that core's cache if the last kernel did
TASKS_PER_THREAD = 6


def schedule(kernel: Kernel, isa: InstructionSet, threads: int, weight: int = 1) -> tuple[bool, list[int]]:
    """Whether the last extent may be ragged, and into how many parts to cut the outer, middle and last ones."""
    spec, (*outer, middle, last) = kernel.spec, [1, *map(unsampled, kernel.extents)]
    sizes = [math.prod(outer), middle, -(-last // isa.lanes)]
    accesses = weight * math.prod(sizes) * (kernel.steps * len(spec.loads) + len(spec.stores))
    if spec.merges:  # a row is read once for each state, and is never cut
        accesses = (accesses + math.prod(sizes[:2]) * LANES) * (len(spec.states) + 1)
        del sizes[2]
    wanted = 1 if threads == 1 else least(accesses // TASK_ACCESSES, threads * TASKS_PER_THREAD)
    wanted = greatest(wanted, least(accesses // SHARE_ACCESSES, threads))
    wanted = greatest(wanted - wanted % threads, least(wanted, threads), 1)
    parts = []
    for size in sizes:
        parts.append(least(size, wanted))
        wanted = -(-wanted // parts[-1])
    return not stays_multiple(isa.lanes, kernel.extents[-1]), parts


def source(spec: KernelSpec, has_tail: bool, neighbours: Neighbours, isa: InstructionSet) -> str:
    if spec.merges:
        return row_source(spec, has_tail, isa)
    f = IrBuilder(isa, PARAMETERS)
    arguments, last = Arguments(f, spec, neighbours.reach), len(spec.extents) - 1
    extents = [arguments[extent] for extent in spec.extents]
    outer_parts, middle_parts, last_parts = arguments.take("i64", 3)
    rest, last_part = f.divide("%task", last_parts)
    outer_part, middle_part = f.divide(rest, middle_parts)
    vectors = f.integer("udiv", f.add(extents[last], isa.lanes - 1), isa.lanes)
    first_lane, end_lane = (f.multiply(bound, isa.lanes) for bound in f.share(vectors, last_part, last_parts))

    offsets: list[Int] = [0] * len(spec.stride_sets)
    with contextlib.ExitStack() as nest:
        if last > 1:
            rows: Int = 1
            for extent in extents[:-2]:
                rows = f.multiply(extent, rows)
            row = nest.enter_context(f.loop(*f.share(rows, outer_part, outer_parts)))
            for axis in reversed(range(last - 1)):
                row, index = f.divide(row, extents[axis]) if axis else ("", row)
                offsets = arguments.advance(offsets, axis, index)
        if last:
            middle = nest.enter_context(f.loop(*f.share(extents[last - 1], middle_part, middle_parts)))
            offsets = arguments.advance(offsets, last - 1, middle)
        cases: list[tuple[str | None, Shared, tuple[int, ...]]] = [(None, neighbours.anywhere, ())]
        if sides := neighbours.side_checks:
            is_inside = Position(arguments, offsets, None).passes(sides)
            cases = [(is_inside, neighbours.inside, sides), (f.let(f"xor i1 {is_inside}, true"), *cases[0][1:])]
        for holds, shared, passed in cases:
            # Within a strip nothing changes but one index, so LLVM lifts the checks and the pointers out of it.
            with (
                f.when(holds),
                f.loop(first_lane, end_lane, STRIP) as strip,
                f.loop(0, f.least(f.integer("sub", end_lane, strip), STRIP), isa.lanes) as along,
            ):
                tail = arguments.lanes_left(f.add(strip, along)) if has_tail else None
                position = Position(arguments, arguments.advance(offsets, last, strip), tail, along)
                position.share_pointers(shared, passed)
                if spec.scatter:
                    _scatter(position)
                else:
                    position.finish(_fold(position))
    return f.text()


def _enter_depth(nest: contextlib.ExitStack, outside: Position) -> Position:
    f, spec, arguments, offsets = outside.f, outside.spec, outside.arguments, outside.offsets
    for axis, extent in enumerate(spec.depth, len(spec.extents)):
        nest.enter_context(f.when(f.compare("sgt", arguments[extent], 0)))
        offsets = arguments.advance(offsets, axis, nest.enter_context(f.loop(0, arguments[extent])))
    return Position(arguments, offsets, outside.tail, outside.along)


def new_states(position: Position) -> dict[int, tuple[str, str]]:
    """Each state's type and variable, which holds its initial value."""
    f, states = position.f, position.spec.states
    slots = {number: (kind := f.vector(ELEMENTS[step.kind]), f.variable(kind)) for number, _, step in states}
    for (kind, slot), (_, initial, _) in zip(slots.values(), states, strict=True):
        f.store(kind, literal(initial), slot)
    return slots


def step(position: Position, slots: dict[int, tuple[str, str]], *others: Scalar) -> list[str]:
    """Moves the states on, and returns the other expressions as they were before that."""
    f, before = position.f, {number: position.f.load(*slot) for number, slot in slots.items()}
    after = position.evaluate((*(each for _, _, each in position.spec.states), *others), before)
    for (kind, slot), value in zip(slots.values(), after, strict=False):
        f.store(kind, value, slot)
    return after[len(slots) :]


def _fold(outside: Position) -> dict[int, str]:
    slots = new_states(outside)
    with contextlib.ExitStack() as nest:
        step(_enter_depth(nest, outside), slots)
    return {number: outside.f.load(*slot) for number, slot in slots.items()}


def _scatter(outside: Position) -> None:
    f, spec = outside.f, outside.spec
    assert spec.scatter and spec.scatter[0].lookup
    target, index, value = spec.scatter
    with f.loop(0, outside.arguments[spec.scatter[0].lookup[1]]) as entry:
        outside.store(target, "zeroinitializer", f.splat_index(entry))
    slots = new_states(outside)

    def add(position: Position, *others: Scalar) -> list[str]:
        where, update, *rest = step(position, slots, index, value, *others)
        position.store(target, f.let(f"fadd {f.floats} {position.load(target, where)}, {update}"), where)
        return rest

    def add_while(condition: Scalar) -> str:
        (holds,) = add(outside, condition)
        holds = f.let(f"and {f.bools} {holds}, {outside.tail}") if outside.tail else holds
        return f.call("i1", f"llvm.vector.reduce.or.v{f.lanes}i1", (f.bools, holds))

    if spec.condition is not None:
        f.repeat(functools.partial(add_while, spec.condition))
    else:
        with contextlib.ExitStack() as nest:
            add(_enter_depth(nest, outside))
