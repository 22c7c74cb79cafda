"""Takes one band through a pipeline. Bands differ, so each has its own record for `slices.source`."""

import itertools
from collections.abc import Sequence

from .access import PARAMETERS
from .builder import IrBuilder
from .isa import InstructionSet


def record(function: int, records: Sequence[list[int]]) -> list[int]:
    """The arguments of `source`: the compiled `slices.source`, where each band's record starts, and those."""
    starts = itertools.accumulate(map(len, records[:-1]), initial=1 + len(records))
    return [function, *starts, *itertools.chain(*records)]


def starts(words: Sequence[int], start: int, count: int) -> list[int]:
    """Of each band's record, given that of the whole."""
    return [start + offset for offset in words[start + 1 : start + 1 + count]]


def source(isa: InstructionSet) -> str:
    f = IrBuilder(isa, PARAMETERS)
    own = f.at("%arguments", f.load("i64", f.at("%arguments", f.add("%task", 1), "i64")), "i64")
    f.do(f"call void {f.load('ptr', '%arguments')}(ptr {own}, i64 0, i64 %thread)")
    return f.text()
