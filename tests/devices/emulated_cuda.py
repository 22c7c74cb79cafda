"""A GPU that runs the CUDA kernels' own source, PTX included, on the host. It needs g++ 12 or later, and Linux.

It checks alignment, bounds, barriers and waits, but says nothing of NVIDIA's compiler, driver or hardware.
"""

import contextlib
import ctypes
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from guard_pages import guarded

from isobrew.devices.gpu.block_tiles import MMA, WGMMA
from isobrew.devices.gpu.device import GpuDevice
from isobrew.devices.late_binding import is_late
from isobrew.devices.memory import Buffer
from isobrew.errors import DeviceError

HERE = Path(__file__).parent
COMPILER = "g++", "-x", "c++", "-std=c++17", "-shared", "-fPIC", "-w", "-pipe", f"-I{HERE}", "-ffp-contract=off"
BALANCED = r"(?:[^()]|\((?:[^()]|\([^()]*\))*\))*"
ASSEMBLY = re.compile(rf'asm(?: volatile)?\("([\w.]+)([^"]*);"({BALANCED})\)')
OPERAND = re.compile(rf'"[=+]?\w"\(({BALANCED})\)')


def compiled(source, *options, mode=ctypes.DEFAULT_MODE):
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        done = subprocess.run([*COMPILER, "-", *options, "-o", file.name], input=source, text=True, capture_output=True)
        if done.returncode:
            raise DeviceError(f"cannot compile a kernel\n{done.stderr}")
        return ctypes.PyDLL(file.name, mode)


@functools.cache
def emulator():
    found = sys.platform == "linux" and shutil.which("g++")
    if not found or int(subprocess.check_output([found, "-dumpversion"]).split(b".")[0]) < 12:
        pytest.skip("needs g++ 12 or later, on Linux")
    source = (HERE / "emulated_cuda.cpp").read_text()
    library = compiled(source, "-O1", "-fcf-protection=none", mode=ctypes.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_char_p
    return library


@contextlib.contextmanager
def adder_bits(count):
    """The tensor cores keep so many bits of the largest term that they add. The proof needs 24."""
    setting = ctypes.c_int.in_dll(emulator(), "adder_bits")
    old, setting.value = setting.value, count
    try:
        yield
    finally:
        setting.value = old


def translated(source):
    """Each PTX instruction as a call."""

    def call(match):
        name, text, operands = match[1], match[2], OPERAND.findall(match[3])
        given = (operands[int(word[1:])] if word[0] == "%" else word for word in re.findall(r"%?\d+", text))
        if name.startswith("wgmma.mma_async"):
            return f"emulated_start_product(&{operands[0]}, STEP, {', '.join(operands[-5:])})"
        return f"{name.replace('.', '_')}({', '.join(given)})"

    source = re.sub(r"extern __shared__ .* (\w+)\[\];", r"char* const \1 = emulated_shared;", source)
    source = re.sub(r'asm volatile\("" :.*\)', "", source)
    return ASSEMBLY.sub(call, source.replace("__CUDA_ARCH__ >= 610", "0"))


@functools.cache
def entry_of(source):
    emulator()
    entry = 'extern "C" void enter(const long long* words) { call(run, words); }'
    text = f'#include "emulated_cuda.h"\n{translated(source)}\n{entry}'
    return compiled(text, "-nostdlib", *["-fsanitize=alignment"] * ("#define LANES 4" in source)).enter


class EmulatedCuda(GpuDevice):
    """Each buffer is full of rubbish, and ends within 16 bytes of a forbidden page or else starts right after one."""

    name, description, processors, shared_bytes, team = "emulated", "an emulated card", 132, 232448, 4
    compile_threads, tensor_instructions, at_end = os.cpu_count(), (MMA, WGMMA), True

    def __init__(self, tested=None):
        """`tested` stands for the outcome of the test of its tensor cores."""
        super().__init__()
        self._emulator = emulator()
        if tested is not None:
            self.exact_instructions = self.tensor_instructions * tested

    def allocate(self, nbytes):
        return Buffer(guarded(-(-nbytes // 16) * 16, self.at_end)[: max(nbytes, 1)], nbytes)

    def write(self, buffer, array):
        buffer.handle[: array.nbytes] = np.frombuffer(array.tobytes(), np.uint8)

    def read_span(self, buffer, start, out):
        out[...] = np.ndarray(out.shape, out.dtype, buffer.handle, start * out.itemsize)

    def build(self, source):
        return entry_of(source)

    def launcher(self, dispatches):
        return functools.partial(self._start, dispatches, {}, [each.blocks for each in dispatches])

    def late_launcher(self, dispatches):
        """With grids that are too large, as those of CUDA's graphs are."""
        return lambda buffers, blocks: functools.partial(self._start, dispatches, buffers, (blocks + 1).tolist())

    def _start(self, dispatches, buffers, grids):
        for (entry, _, threads, arguments, shared_bytes, _), blocks in zip(dispatches, grids, strict=True):
            given = (buffers[each].handle if is_late(each) else each for each in arguments)
            words = np.array([each.ctypes.data if isinstance(each, np.ndarray) else each for each in given], np.int64)
            assert shared_bytes <= self.shared_bytes
            if fault := self._emulator.launch(entry, ctypes.c_void_p(words.ctypes.data), blocks, threads, shared_bytes):
                raise DeviceError(fault.decode())
