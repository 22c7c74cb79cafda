"""Evaluates a trace of sizes in native code. One interpreter serves all traces, so none needs compiling."""

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.size_trace import Op, Phase, SizeTrace
from isobrew.ir.types import Array

from .builder import ENTRY_POINT
from .isa import choose
from .jit import address_of


def _checked(operation: str) -> str:
    return f"""%pair@ = call {{i64, i1}} @llvm.{operation}.with.overflow.i64(i64 %a, i64 %b)
        %r@ = extractvalue {{i64, i1}} %pair@, 0
        %bad@ = extractvalue {{i64, i1}} %pair@, 1"""


# Each leaves its result in %r@, where @ stands for its name. One that sets %bad@ can fail like a guard.
_BODIES = {
    Op.ADD: _checked("sadd"),
    Op.SUBTRACT: _checked("ssub"),
    Op.MULTIPLY: _checked("smul"),
    Op.DIVIDE: """%bad@ = icmp eq i64 %b, 0
        %negates = icmp eq i64 %b, -1
        %traps = or i1 %bad@, %negates
        %by = select i1 %traps, i64 1, i64 %b
        %negated = sub i64 0, %a
        %whole = select i1 %negates, i64 %negated, i64 %a
        %quotient = sdiv i64 %whole, %by
        %rest = srem i64 %whole, %by
        %signs = xor i64 %rest, %by
        %differ = icmp slt i64 %signs, 0
        %inexact = icmp ne i64 %rest, 0
        %above = and i1 %differ, %inexact
        %down = sext i1 %above to i64
        %r@ = add i64 %quotient, %down""",
    Op.LESS: "%is@ = icmp slt i64 %a, %b\n%r@ = zext i1 %is@ to i64",
    Op.EQUAL: "%is@ = icmp eq i64 %a, %b\n%r@ = zext i1 %is@ to i64",
    Op.DIVISOR: """%lowest = call i64 @llvm.smax.i64(i64 %b, i64 1)
        %most = sdiv i64 %a, %lowest
        %start = call i64 @llvm.smax.i64(i64 %most, i64 1)
        br label %search
        search:
        %parts = phi i64 [%start, %DIVISOR], [%fewer, %search]
        %fewer = sub i64 %parts, 1
        %left = srem i64 %a, %parts
        %divides = icmp eq i64 %left, 0
        br i1 %divides, label %found, label %search
        found:
        %r@ = sdiv i64 %a, %parts""",
    Op.MIN: "%r@ = call i64 @llvm.smin.i64(i64 %a, i64 %b)",
    Op.MAX: "%r@ = call i64 @llvm.smax.i64(i64 %a, i64 %b)",
    Op.COPY: "%r@ = add i64 %a, 0",
    Op.BIT_LENGTH: "%zeros = call i64 @llvm.ctlz.i64(i64 %a, i1 0)\n%r@ = sub i64 64, %zeros",
    Op.POWER_OF_TWO: "%bad@ = icmp ugt i64 %a, 62\n%r@ = shl i64 1, %a",
    Op.FLOAT_BITS: """%x = sitofp i64 %a to double
        %y = sitofp i64 %b to double
        %ratio = fdiv double %x, %y
        %single = fptrunc double %ratio to float
        %bits = bitcast float %single to i32
        %r@ = sext i32 %bits to i64""",
}


def source() -> str:
    """Returns 0, or how many instructions were left when one failed."""
    blocks = []
    for op, body in _BODIES.items():
        ending = "br i1 %bad@, label %fail, label %next" if "%bad@" in body else "br label %next"
        text = f"{op.name}:\n{body}\nstore i64 %r@, ptr %result\n{ending}"
        blocks.append(text.replace("@llvm", "\0").replace("@", f".{op.name}").replace("\0", "@llvm"))
    fields = (
        f"%{name}.at = getelementptr i64, ptr %at, i64 {k}\n%{name} = load i64, ptr %{name}.at"
        for k, name in enumerate(("op", "target", "first", "second"))
    )
    lines = [
        f"define i64 @{ENTRY_POINT}(ptr %code, i64 %count, ptr %registers) nounwind {{",
        "entry:\nbr label %top\ntop:",
        "%at = phi ptr [%code, %entry], [%following, %next]\n%left.over = phi i64 [%count, %entry], [%then, %next]",
        "%done = icmp eq i64 %left.over, 0\nbr i1 %done, label %fail, label %decode\ndecode:",
        *fields,
        "%a.at = getelementptr i64, ptr %registers, i64 %first\n%a = load i64, ptr %a.at",
        "%b.at = getelementptr i64, ptr %registers, i64 %second\n%b = load i64, ptr %b.at",
        "%result = getelementptr i64, ptr %registers, i64 %target",
        f"switch i64 %op, label %fail [{' '.join(f'i64 {op.value}, label %{op.name}' for op in Op)}]",
        *blocks,
        "GUARD:\n%holds = icmp eq i64 %a, %b\nbr i1 %holds, label %next, label %fail",
        "STORE:\n%address = inttoptr i64 %target to ptr\nstore i64 %a, ptr %address\nbr label %next",
        "next:\n%following = getelementptr i64, ptr %at, i64 4\n%then = sub i64 %left.over, 1\nbr label %top",
        "fail:\nret i64 %left.over\n}",
        *(f"declare {{i64, i1}} @llvm.{name}.with.overflow.i64(i64, i64)" for name in ("sadd", "ssub", "smul")),
        *(f"declare i64 @llvm.{name}.i64(i64, i64)" for name in ("smin", "smax")),
        "declare i64 @llvm.ctlz.i64(i64, i1)",
    ]
    return "\n".join(lines)


@functools.cache
def _interpreter() -> Callable[[int, int, int], int]:
    return ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 4)(address_of(source(), choose("generic")))


class SizeProgram:
    def __init__(self, trace: SizeTrace) -> None:
        self._trace, self._registers, self._run = trace, np.array(trace.values, np.int64), _interpreter()
        self._code = [np.array(instructions, np.int64) for instructions in trace.instructions]
        self._arguments = [(code.ctypes.data, len(code), self._registers.ctypes.data) for code in self._code]
        if any(step.op == Op.FLOAT_BITS for instructions in trace.instructions for step in instructions):
            self._run = default_float_mode()(self._run)
        trace.instructions = []

    def evaluate(self, phase: Phase, inputs: Array, values: Sequence[int]) -> bool:
        """Gives values to the registers of those indices, and says whether that phase's guards hold."""
        self._registers[inputs] = values
        return not self._run(*self._arguments[phase])

    def commit(self) -> None:
        """Makes these the sizes that the trace's extents stand for."""
        self._trace.latest = self._registers.copy()
