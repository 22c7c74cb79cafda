"""How compiled code waits for other threads."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .builder import IrBuilder

SPINS_BEFORE_YIELD = 400  # then a waiting thread starts to offer its core to others
SPACING = 16  # words between what different threads write, so that they share no cache line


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


def function_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def yield_address() -> int:
    """Of the system's function that yields a core."""
    if sys.platform == "win32":
        return function_address(ctypes.windll.kernel32.SwitchToThread)
    return function_address(ctypes.CDLL(None).sched_yield)
