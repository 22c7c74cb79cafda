"""Takes one slice through a pipeline of kernels, on one thread.

A kernel's arguments for any slice and thread follow from three rows of words: those for the first of each, and
what the next slice and the next thread add to them.
"""

from .access import PARAMETERS
from .builder import IrBuilder
from .isa import InstructionSet
from .waiting import SPACING


def record(kernels: list[tuple[int, int, list[int], list[int], list[int]]]) -> list[int]:
    """The arguments of `source`, from each kernel's function, tasks, words, next slice's words and next thread's."""
    found = [len(kernels), max(len(words) for _, _, words, _, _ in kernels), *[0] * (len(kernels) + 2 * SPACING)]
    for function, tasks, words, *others in kernels:
        steps = (theirs - ours for other in others for ours, theirs in zip(words, other, strict=True))
        found += [function, tasks, len(words), *words, *steps]
    return found


def ticks(record: int, count: int) -> slice:
    """Where in a record the first thread notes how long it has spent in each kernel. No other reads that line."""
    return slice(record + 2 + SPACING, record + 2 + SPACING + count)


def source(isa: InstructionSet) -> str:
    f = IrBuilder(isa, PARAMETERS)

    def word(pointer: str, index: str | int) -> str:
        return f.load("i64", f.at(pointer, index, "i64"))

    count, cursor = word("%arguments", 0), f.variable("ptr")
    arguments = f.let(f"alloca i64, i64 {word('%arguments', 1)}, align 8")
    spent = f.at("%arguments", 2 + SPACING, "i64")
    f.store("ptr", f.at(spent, f.add(count, SPACING), "i64"), cursor)
    with f.loop(0, count) as position:
        start, entry = f.clock(), f.load("ptr", cursor)
        kernel, tasks, length = f.load("ptr", entry), word(entry, 1), word(entry, 2)
        first, by_slice, by_thread, end = (f.at(entry, f.add(3, f.multiply(length, k)), "i64") for k in range(4))
        f.store("ptr", end, cursor)
        with f.loop(0, length) as i:
            moved = f.add(f.multiply(word(by_slice, i), "%task"), f.multiply(word(by_thread, i), "%thread"))
            f.store("i64", f.add(word(first, i), moved), f.at(arguments, i, "i64"))
        with f.loop(0, tasks) as task:
            f.do(f"call void {kernel}(ptr {arguments}, i64 {task}, i64 %thread)")
        with f.when(f.compare("eq", "%thread", 0)):
            total = f.add(word(spent, position), f.integer("sub", f.clock(), start))
            f.store("i64", total, f.at(spent, position, "i64"))
    return f.text()
