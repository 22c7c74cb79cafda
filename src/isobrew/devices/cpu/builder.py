"""Writes LLVM IR as text, which is some ten times quicker than building it from llvmlite's objects."""

import contextlib
import struct
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from .isa import InstructionSet

Int = str | int  # an i64
ELEMENTS = {"bool": "i1", "int": "i32", "long": "i64", "float": "float", "double": "double"}  # by kind
ENTRY_POINT = "ENTRY_POINT"  # stands for the function's name, which is to be the hash of its text


class IrBuilder:
    def __init__(self, isa: InstructionSet, parameters: str) -> None:
        self.isa, self.lanes, self._parameters = isa, isa.lanes, parameters
        self.floats, self.ints, self.bools = (f"<{isa.lanes} x {kind}>" for kind in ("float", "i32", "i1"))
        self.lane_numbers = "<" + ", ".join(f"i32 {lane}" for lane in range(isa.lanes)) + ">"
        self._globals: dict[str, None] = {}
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._names, self._block = 0, "entry"

    def text(self) -> str:
        head = f"define void @{ENTRY_POINT}({self._parameters}) nounwind {{\nentry:"
        return "\n".join([*self._globals, head, *self._allocas, *self._lines, "ret void\n}\n!0 = !{}\n"])

    def vector(self, element: str) -> str:
        return f"<{self.lanes} x {element}>"

    def name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = f"%{self.name()}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def call(self, returns: str, function: str, *args: tuple[str, Int]) -> str:
        """Calls an intrinsic with (type, value) arguments."""
        self._globals[f"declare {returns} @{function}({', '.join(kind for kind, _ in args)})"] = None
        instruction = f"call {returns} @{function}({', '.join(f'{kind} {value}' for kind, value in args)})"
        if returns == "void":
            self.do(instruction)
            return ""
        return self.let(instruction)

    def variable(self, kind: str) -> str:
        name = f"%{self.name()}"
        self._allocas.append(f"{name} = alloca {kind}, align {64 if kind[0] in '<[' else 8}")
        return name

    def constant_memory(self, kind: str, contents: str) -> str:
        name = f"@constant.{contents.encode().hex()}"
        self._globals[f"{name} = private constant {kind} {contents}, align 64"] = None
        return name

    def label(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self._block = block

    @contextlib.contextmanager
    def loop(self, start: Int, stop: Int, step: Int = 1) -> Iterator[str]:
        """Runs at least once, which lets LLVM lift loads out of it."""
        body, latch, after, following = (self.name() for _ in range(4))
        before = self._block
        self.do(f"br label %{body}")
        self.label(body)
        index = self.let(f"phi i64 [{start}, %{before}], [%{following}, %{latch}]")
        yield index
        self.do(f"br label %{latch}")
        self.label(latch)
        self.do(f"%{following} = add nsw i64 {index}, {step}")
        self.do(f"br i1 {self.compare('slt', f'%{following}', stop)}, label %{body}, label %{after}")
        self.label(after)

    def repeat(self, body: Callable[[], str]) -> None:
        """Runs the body again for as long as the condition that it returns holds."""
        start, after = self.name(), self.name()
        self.do(f"br label %{start}")
        self.label(start)
        self.do(f"br i1 {body()}, label %{start}, label %{after}")
        self.label(after)

    @contextlib.contextmanager
    def when(self, condition: str | None) -> Iterator[None]:
        if condition is None:
            yield
            return
        body, after = self.name(), self.name()
        self.do(f"br i1 {condition}, label %{body}, label %{after}")
        self.label(body)
        yield
        self.do(f"br label %{after}")
        self.label(after)

    def integer(self, op: str, a: Int, b: Int) -> str:
        return self.let(f"{op} i64 {a}, {b}")

    def add(self, a: Int, b: Int) -> Int:
        return b if a in (0, "0") else a if b in (0, "0") else self.integer("add", a, b)

    def multiply(self, a: Int, b: Int) -> Int:
        return 0 if {a, b} & {0, "0"} else a if b in (1, "1") else self.integer("mul", a, b)

    def divide(self, a: Int, b: Int) -> tuple[str, str]:
        return self.integer("udiv", a, b), self.integer("urem", a, b)

    def least(self, a: Int, b: Int) -> str:
        return self.choose(self.compare("slt", a, b), "i64", a, b)

    def share(self, total: Int, part: Int, parts: Int) -> tuple[str, str]:
        """The bounds of one of several even parts."""
        start, stop = (self.integer("udiv", self.multiply(total, i), parts) for i in (part, self.add(part, 1)))
        return start, stop

    def compare(self, predicate: str, a: Int, b: Int) -> str:
        return self.let(f"icmp {predicate} i64 {a}, {b}")

    def choose(self, condition: str, kind: str, a: Int, b: Int) -> str:
        return self.let(f"select i1 {condition}, {kind} {a}, {kind} {b}")

    def at(self, pointer: str, index: Int, kind: str = "float") -> str:
        return pointer if index in (0, "0") else self.let(f"getelementptr {kind}, ptr {pointer}, i64 {index}")

    def read(self, kind: str, pointer: str, align: int = 4) -> str:
        """Loads what this kernel never writes, so that LLVM may move the load anywhere."""
        return self.let(f"load {kind}, ptr {pointer}, align {align}, !invariant.load !0")

    def load(self, kind: str, pointer: str, align: int = 4) -> str:
        return self.let(f"load {kind}, ptr {pointer}, align {align}")

    def load_in_order(self, kind: str, pointer: str) -> str:
        """Is neither merged with another load, nor moved past one of these or a `held`."""
        return self.let(f"load volatile {kind}, ptr {pointer}, align 4")

    def held(self, kind: str, vector: str, register: int | None = None) -> str:
        """The vector, complete at this point of the code, in the register of that number or in any."""
        if not (names := self.isa.register_names):
            return vector
        where = names[0] if register is None or register < 0 else f"{{{names[1]}{register}}}"
        return self.let(f'call {kind} asm sideeffect "", "={where},0"({kind} {vector}) nounwind')

    def store(self, kind: str, value: Int, pointer: str, align: int = 4) -> None:
        self.do(f"store {kind} {value}, ptr {pointer}, align {align}")

    def prefetch(self, pointer: str, locality: int, to_write: bool = False) -> None:
        """Locality 3 is the level 1 cache, and 2 the level 2."""
        self.call("void", "llvm.prefetch.p0", ("ptr", pointer), ("i32", int(to_write)), ("i32", locality), ("i32", 1))

    def clock(self) -> str:
        return self.call("i64", "llvm.readcyclecounter")

    def table(self, pointer: str, index: Int) -> str:
        return self.let(f"sext i32 {self.read('i32', self.at(pointer, index, 'i32'))} to i64")

    def splat(self, kind: str, value: str) -> str:
        vector = f"<{self.lanes} x {kind}>"
        first = self.let(f"insertelement {vector} poison, {kind} {value}, i32 0")
        return self.let(f"shufflevector {vector} {first}, {vector} poison, {self.ints} zeroinitializer")

    def shuffle(self, kind: str, a: str, b: str, picks: Iterable[int]) -> str:
        """Picks count through the lanes of a, and then those of b."""
        order = [f"i32 {pick}" for pick in picks]
        return self.let(f"shufflevector {kind} {a}, {kind} {b}, <{len(order)} x i32> <{', '.join(order)}>")

    def transposed(self, lines: list[str]) -> list[str]:
        """First each block of 4 by 4 in itself, and then the blocks, which is what processors have shuffles for."""
        lanes = range(self.lanes)

        def shuffled(a: str, b: str, picks: list[int]) -> str:
            return self.shuffle(self.floats, a, b, picks)

        def zipped(a: str, b: str) -> list[str]:
            return [
                shuffled(a, b, [i // 4 * 4 + half + i % 4 // 2 + i % 2 * self.lanes for i in lanes]) for half in (0, 2)
            ]

        for _ in range(2):
            lines = [line for k in lanes[::4] for i in (k, k + 1) for line in zipped(lines[i], lines[i + 2])]
        distance = 4
        while distance < self.lanes:
            for k in (k for k in lanes if not k & distance):
                a, b = lines[k], lines[k + distance]
                lines[k] = shuffled(a, b, [self.lanes + i - distance if i & distance else i for i in lanes])
                lines[k + distance] = shuffled(a, b, [self.lanes + i if i & distance else i + distance for i in lanes])
            distance *= 2
        return lines

    def splat_index(self, value: Int) -> str:
        return self.splat("i32", self.let(f"trunc i64 {value} to i32"))


def float_literal(value: float) -> str:
    with np.errstate(over="ignore"):
        return "0x" + struct.pack(">d", float(np.float32(value))).hex()
