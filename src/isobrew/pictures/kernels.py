"""What the compiled kernels over pictures share."""

import ctypes
from collections.abc import Callable
from typing import Any

from isobrew.devices.cpu import open_cpu
from isobrew.devices.cpu.builder import IrBuilder
from isobrew.devices.cpu.jit import address_of

LANES = 16
BYTES, INTS, FLOATS, POINTERS = (f"<{LANES} x {kind}>" for kind in ("i8", "i32", "float", "ptr"))
address: Any = (ctypes.c_char * 0).from_buffer  # of writable memory, sooner than an array's `ctypes` gives it


def padded(width: int) -> int:
    return -(-width // LANES) * LANES


class Kernel(IrBuilder):
    """A function of pointers. The first is to 64-bit sizes, each of which is loaded under its name."""

    def __init__(self, sizes: str, pointers: str) -> None:
        names = ["sizes", *pointers.split()]
        self._isa, self._count = open_cpu(threads=1).isa, len(names)
        super().__init__(self._isa._replace(lanes=LANES), ", ".join(f"ptr noalias %{name}" for name in names))
        for position, name in enumerate(sizes.split()):
            self.do(f"%{name} = load i64, ptr {self.at('%sizes', position, 'i64')}, align 1")

    def each(self, operation: str, a: str, b: str) -> str:
        return self.let(f"{operation} {INTS} {a}, {b}")

    def clamp(self, x: str, low: str, high: str) -> str:
        x = self.call(INTS, f"llvm.smax.v{LANES}i32", (INTS, x), (INTS, low))
        return self.call(INTS, f"llvm.smin.v{LANES}i32", (INTS, x), (INTS, high))

    def byte(self, words: str, bit: str) -> str:
        """The byte of each word that starts at that bit."""
        return self.each("and", self.each("lshr", words, bit), self.splat_index(255))

    def gather(self, start: str, indices: str, mask: str, otherwise: str, kind: str = "i32") -> str:
        vector, addresses = self.vector(kind), self.let(f"getelementptr {kind}, ptr {start}, {INTS} {indices}")
        arguments = (POINTERS, addresses), ("i32", 1), (self.bools, mask), (vector, otherwise)
        return self.call(vector, f"llvm.masked.gather.v{LANES}{kind}.v{LANES}p0", *arguments)

    def compiled(self) -> Callable[..., None]:
        """The call releases the GIL."""
        return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * self._count)(address_of(self.text(), self._isa))
