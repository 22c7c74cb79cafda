"""The instruction sets that kernels are compiled for."""

import functools
from typing import NamedTuple

import llvmlite.binding as llvm

from isobrew.errors import DeviceError


class InstructionSet(NamedTuple):
    name: str
    triple: str
    cpu: str
    features: str
    lanes: int  # floats in a vector
    tile_rows: tuple[int, ...]  # the rows of a contraction's tile that fit in registers, for 1, 2, ... vectors a row
    has_fma: bool = True
    tile_steps: tuple[int, ...] = ()  # factors by which a tile's loop may be unrolled, the best first
    has_vnni: bool = False  # one instruction adds four products of bytes to each lane
    converts_halves: bool = False  # between float16 and float32, in one instruction

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def registers(self) -> int:
        """For vectors."""
        return 32 if self.name in ("avx512", "neon") else 16

    @property
    def register_names(self) -> tuple[str, str] | None:
        """What LLVM's constraints call any of those, and one with a number, if the processor is known."""
        return {"avx512": ("v", "zmm"), "avx2": ("x", "ymm"), "neon": ("w", "q")}.get(self.name)


def avx512(triple: str, has_vnni: bool = False) -> InstructionSet:
    features = "+prfchw" + ",+avx512vnni,+fast-dpwssd" * has_vnni
    return InstructionSet("avx512", triple, "x86-64-v4", features, 16, (8, 8, 8, 6), True, (2, 3), has_vnni, True)


def avx2(triple: str) -> InstructionSet:
    features = "+avx2,+fma,+f16c,+fast-gather,+prfchw"
    return InstructionSet("avx2", triple, "x86-64", features, 8, (8, 6, 4), tile_steps=(4, 2, 3), converts_halves=True)


def neon(triple: str) -> InstructionSet:
    return InstructionSet("neon", triple, "generic", "+neon", 4, (8, 8, 8, 6), converts_halves=True)


@functools.cache
def choose(cap: str) -> InstructionSet:
    """The best that this processor has, up to the cap."""
    if cap not in ("native", "avx2", "generic"):
        raise DeviceError(f'ISOBREW_CPU is "{cap}", but must be native, avx2 or generic')
    triple = llvm.get_process_triple()
    if triple.startswith(("aarch64", "arm64")):
        return neon(triple)
    has = llvm.get_host_cpu_features() if triple.startswith("x86_64") else {}
    if cap == "native" and all(has.get(f"avx512{part}") for part in ("f", "vl", "dq", "bw")):
        return avx512(triple, bool(has.get("avx512vnni")))
    if cap != "generic" and all(map(has.get, ("avx2", "fma", "f16c"))):
        return avx2(triple)
    return InstructionSet("generic", triple, "", "", 4, (4, 2), has_fma=False)
