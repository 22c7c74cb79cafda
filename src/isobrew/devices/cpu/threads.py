"""Runs a whole program on several threads with no return to Python between kernels.

Each thread takes tasks from its own share of a kernel and then from the others'. A kernel is over when its
tasks are, not when every thread has turned up, so a late or descheduled thread holds nobody back.
"""

import contextlib
import ctypes
import functools
import os
import sys
from array import array
from collections.abc import Callable, Iterator, Sequence

from isobrew.interruptions import call_all

from .builder import Int, IrBuilder
from .helpers import helpers
from .isa import InstructionSet
from .jit import address_of

STEP_WORDS = 3
SPINS_BEFORE_YIELD = 400  # then a waiting thread starts to offer its core to others
SPINS_BEFORE_SLEEP = 3000  # about a millisecond


@contextlib.contextmanager
def _default_float_mode(f: IrBuilder) -> Iterator[None]:
    """Another library may have told this thread to flush subnormals, or to round another way."""
    if f.isa.is_x86:
        saved, wanted = f.variable("i32"), f.variable("i32")
        f.call("void", "llvm.x86.sse.stmxcsr", ("ptr", saved))
        f.store("i32", 0x1F80, wanted)
        f.call("void", "llvm.x86.sse.ldmxcsr", ("ptr", wanted))
        yield
        f.call("void", "llvm.x86.sse.ldmxcsr", ("ptr", saved))
    elif f.isa.name == "neon":
        saved = f.call("i64", "llvm.aarch64.get.fpcr")
        f.call("void", "llvm.aarch64.set.fpcr", ("i64", 0))
        yield
        f.call("void", "llvm.aarch64.set.fpcr", ("i64", saved))
    else:
        yield


def peek(f: IrBuilder, pointer: str) -> str:
    return f.let(f"load atomic i64, ptr {pointer} acquire, align 8")


@contextlib.contextmanager
def repeat_while(f: IrBuilder, condition: Callable[[], str]) -> Iterator[None]:
    top = f.name()
    f.do(f"br label %{top}")
    f.label(top)
    with f.when(condition()):
        yield
        f.do(f"br label %{top}")
        f.label(f.name())


def spin(f: IrBuilder, spins: str, yield_core: str) -> None:
    """One round of waiting, which the variable `spins` counts."""
    f.store("i64", f.add(f.load("i64", spins), 1), spins)
    if f.isa.is_x86:
        f.call("void", "llvm.x86.sse2.pause")
    with f.when(f.compare("sgt", f.load("i64", spins), SPINS_BEFORE_YIELD)):
        f.let(f"call i32 {yield_core}()")


def source(isa: InstructionSet) -> str:
    """`steps` holds (function, arguments, tasks).

    `counters` has a row for each thread's claims, one for the tasks done and one for the clock. Thread 0 stores
    `run_id` in `latest_run`. After their work the others spin until that changes, or for a moment, before they sleep.
    """
    f = IrBuilder(
        isa,
        "ptr %steps, i64 %count, ptr %counters, i64 %row, i64 %threads, i64 %me,"
        " ptr %latest_run, i64 %run_id, ptr %yield",
    )
    finished, spins = f.variable("i64"), f.variable("i64")

    def counter(row: Int, step: Int) -> str:
        return f.at("%counters", f.add(f.multiply(row, "%row"), step), "i64")

    def awaits_next_run() -> str:
        is_latest, is_early = (
            f.compare("eq", peek(f, "%latest_run"), "%run_id"),
            f.compare("slt", f.load("i64", spins), SPINS_BEFORE_SLEEP),
        )
        return f.let(f"and i1 {is_latest}, {is_early}")

    def stamp(position: Int) -> None:
        f.store("i64", f.clock(), counter(f.add("%threads", 1), position))

    with f.when(f.compare("eq", "%me", 0)):
        f.do("store atomic i64 %run_id, ptr %latest_run release, align 8")
        stamp(0)
    with _default_float_mode(f), f.loop(0, "%count") as step:
        entry = f.at("%steps", f.multiply(step, STEP_WORDS), "i64")
        kernel, arguments, tasks = (f.load(kind, f.at(entry, i, "i64")) for i, kind in enumerate(("ptr", "ptr", "i64")))
        done = counter("%threads", step)
        for slot in finished, spins:
            f.store("i64", 0, slot)
        with f.loop(0, "%threads") as visit:
            owner = f.integer("urem", f.add("%me", visit), "%threads")
            start, stop = f.share(tasks, owner, "%threads")
            claims, share = counter(owner, step), f.integer("sub", stop, start)
            with repeat_while(f, lambda: f.compare("slt", peek(f, claims), share)):
                claim = f.let(f"atomicrmw add ptr {claims}, i64 1 monotonic")
                with f.when(f.compare("slt", claim, share)):
                    f.do(f"call void {kernel}(ptr {arguments}, i64 {f.add(start, claim)}, i64 %me)")
                    f.store("i64", f.add(f.load("i64", finished), 1), finished)
        f.let(f"atomicrmw add ptr {done}, i64 {f.load('i64', finished)} acq_rel")
        with repeat_while(f, lambda: f.compare("slt", peek(f, done), tasks)):
            spin(f, spins, "%yield")
        with f.when(f.compare("eq", "%me", 0)):
            stamp(f.add(step, 1))
    with f.when(f.compare("ne", "%me", 0)), repeat_while(f, awaits_next_run):
        spin(f, spins, "%yield")
    return f.text()


@functools.cache
def yield_address() -> int:
    """Of the system's function that yields a core."""
    if sys.platform == "win32":
        yield_core = ctypes.windll.kernel32.SwitchToThread
    else:
        yield_core = ctypes.CDLL(None).sched_yield
    return ctypes.cast(yield_core, ctypes.c_void_p).value or 0


@functools.cache
def _runner(isa: InstructionSet) -> tuple[Callable[..., None], int]:
    """The compiled `source`, and its last argument."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 9)(address_of(source(isa), isa)), yield_address()


def run(steps: "array[int]", isa: InstructionSet, threads: int) -> Sequence[int]:
    """Returns the processor's clock before the first step and after each."""
    count = len(steps) // STEP_WORDS
    (runner, yield_core), row, pool = _runner(isa), count + 8, helpers(os.getpid())
    # Fresh counters, because a helper may only wake for this run during the next one. It then finds nothing to do.
    counters = array("q", [0]) * ((threads + 2) * row)
    given = steps.buffer_info()[0], count, counters.buffer_info()[0], row, threads
    latest_run = pool.latest_run if threads > 1 else ctypes.c_int64()  # a lone run must not disturb the helpers
    rest = ctypes.addressof(latest_run), next(pool.run_ids), yield_core

    def work(number: int, in_use: object = (steps, counters)) -> None:
        runner(*given, number, *rest)

    # Once a helper is woken, this thread must see the run to its end, before anything frees or reuses its memory.
    call_all([*((inbox.put, work) for inbox in pool.inboxes(threads - 1)), (runner, *given, 0, *rest)])
    return counters[-row : count + 1 - row]
