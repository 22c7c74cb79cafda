"""Runs a whole program on several threads with no return to Python between kernels."""

import ctypes
import functools
import os
from array import array
from collections.abc import Callable, Sequence

from .helpers import helpers
from .isa import InstructionSet
from .jit import address_of
from .teams import STEP_WORDS as STEP_WORDS
from .teams import caller_source


@functools.cache
def _runner(isa: InstructionSet, holds_gil: bool) -> Callable[..., None]:
    prototype = ctypes.PYFUNCTYPE if holds_gil else ctypes.CFUNCTYPE
    return prototype(None, *[ctypes.c_void_p] * 5)(address_of(caller_source(isa), isa))


def run(steps: "array[int]", isa: InstructionSet, threads: int, is_brief: bool = False, clock: int = 0) -> None:
    """A run that `is_brief` keeps the GIL, since handing that over would take longer."""
    pool = 0
    if threads > 1:
        (own := helpers(os.getpid())).prepare(isa, threads)
        pool = own.address
    first, words = steps.buffer_info()
    _runner(isa, is_brief)(pool, first, words // STEP_WORDS, threads, clock)


def run_with_clock(steps: "array[int]", isa: InstructionSet, threads: int) -> Sequence[int]:
    """Returns the processor's clock before the first step and after each."""
    clock = array("q", [0]) * (len(steps) // STEP_WORDS + 1)
    run(steps, isa, threads, False, clock.buffer_info()[0])
    return clock
