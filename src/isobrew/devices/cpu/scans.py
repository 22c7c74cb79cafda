"""Runs a scan's steps in one compiled call.

Each strand has a team of workers, and each worker is one task for `threads.run`. As there, a worker starts on its own
share of a kernel's tasks and then takes the others', so it never waits for a worker that has not turned up. Counters
only grow from kernel to kernel and from step to step, and the last worker to leave clears them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from isobrew.ir.types import Array

from .access import PARAMETERS
from .builder import Int, IrBuilder
from .isa import InstructionSet
from .waiting import SPACING, peek, repeat_while, spin, yield_address

HEADER = 5  # words before the strands' places


class Entry(NamedTuple):
    """A kernel, with its arguments at the first step and at the second."""

    function: int
    tasks: int
    first: list[int]
    second: list[int]


def record(strands: Sequence[Sequence[Entry]], steps: int, workers: int, threads: int) -> list[int]:
    """The arguments of `source`, for `workers` tasks a strand. There are at most `threads` workers."""
    longest = max(len(entry.first) for strand in strands for entry in strand)
    found = [steps, workers, len(strands), longest, yield_address(), *[0] * len(strands)]
    for number, strand in enumerate(strands):
        found[HEADER + number] = len(found)
        found += [len(strand), (threads + 3) * SPACING, *[0] * ((threads + 3) * SPACING - 2)]
        for function, tasks, first, second in strand:
            moves = (0 if a is b else b - a for a, b in zip(first, second, strict=True))
            found += [function, tasks, len(first), *first, *moves]
    return found


def clear(record: Array) -> None:
    """Zeroes the counters, which a fork in the middle of a run leaves as they stood."""
    for strand in record[HEADER : HEADER + record[2]]:
        record[strand + 2 : strand + record[strand + 1]] = 0


def source(isa: InstructionSet) -> str:
    f = IrBuilder(isa, PARAMETERS.replace("noalias ", ""))

    def word(pointer: str, index: Int) -> str:
        return f.load("i64", f.at(pointer, index, "i64"))

    def grow(slot: str, more: Int) -> Int:
        f.store("i64", total := f.add(f.load("i64", slot), more), slot)
        return total

    steps, workers, strands, longest = (word("%arguments", i) for i in range(4))
    yield_core = f.load("ptr", f.at("%arguments", 4, "i64"))
    me, number = f.divide("%task", strands)  # so that threads which have several tasks take the strands in turn
    strand = f.at("%arguments", word("%arguments", f.add(HEADER, number)), "i64")
    kernels, entries = word(strand, 0), f.at(strand, word(strand, 1), "i64")
    done, departed, claims = (f.at(strand, row * SPACING, "i64") for row in (1, 2, 3))
    arguments, limits = (f.let(f"alloca i64, i64 {count}, align 8") for count in (longest, workers))
    cursor, due, finished, spins = f.variable("ptr"), f.variable("i64"), f.variable("i64"), f.variable("i64")
    f.store("i64", 0, due)
    with f.loop(0, workers) as owner:
        f.store("i64", 0, f.at(limits, owner, "i64"))

    def cooperate(kernel: str, tasks: str) -> None:
        for slot in finished, spins:
            f.store("i64", 0, slot)
        with f.loop(0, workers) as visit:
            owner = f.integer("urem", f.add(me, visit), workers)
            start, stop = f.share(tasks, owner, workers)
            counter = f.at(claims, f.multiply(owner, SPACING), "i64")
            limit, seen = grow(f.at(limits, owner, "i64"), f.integer("sub", stop, start)), f.variable("i64")

            def has_tasks() -> str:
                f.store("i64", claim := peek(f, counter), seen)
                return f.compare("slt", claim, limit)

            with f.when(f.compare("slt", start, stop)), repeat_while(f, has_tasks):
                claim = f.load("i64", seen)
                swap = f.let(f"cmpxchg ptr {counter}, i64 {claim}, i64 {f.add(claim, 1)} monotonic monotonic")
                with f.when(f.let(f"extractvalue {{i64, i1}} {swap}, 1")):
                    call(kernel, f.add(stop, f.integer("sub", claim, limit)))
                    grow(finished, 1)
        with f.when(f.compare("sgt", f.load("i64", finished), 0)):
            f.let(f"atomicrmw add ptr {done}, i64 {f.load('i64', finished)} acq_rel")
        total = grow(due, tasks)
        with repeat_while(f, lambda: f.compare("slt", peek(f, done), total)):
            spin(f, spins, yield_core)

    def call(kernel: str, task: Int) -> None:
        f.do(f"call void {kernel}(ptr {arguments}, i64 {task}, i64 %thread)")

    with f.loop(0, steps) as step:
        f.store("ptr", entries, cursor)
        with f.loop(0, kernels):
            entry = f.load("ptr", cursor)
            kernel, tasks, length = f.load("ptr", entry), word(entry, 1), word(entry, 2)
            first, moves, end = (f.at(entry, f.add(3, f.multiply(length, k)), "i64") for k in range(3))
            f.store("ptr", end, cursor)
            with f.loop(0, length) as i:
                f.store("i64", f.add(word(first, i), f.multiply(word(moves, i), step)), f.at(arguments, i, "i64"))
            with f.when(f.compare("eq", workers, 1)), f.loop(0, tasks) as task:
                call(kernel, task)
            with f.when(f.compare("ne", workers, 1)):
                cooperate(kernel, tasks)
    with (
        f.when(f.compare("eq", f.add(f.let(f"atomicrmw add ptr {departed}, i64 1 acq_rel"), 1), workers)),
        f.loop(0, f.add(workers, 2)) as row,
    ):
        f.store("i64", 0, f.at(done, f.multiply(row, SPACING), "i64"))
    return f.text()
