"""Symbolic variants have the reference's bits at every size, and stay inside their memory. `--thorough` tries more."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from emulated_cuda import EmulatedCuda
from random_nets import RandomNet
from resized_programs import ResizedBlockProgram, ResizedFunction, ResizedProgram, ResizedTypedProgram
from support import open_or_skip
from typed_values import assert_all_same

from isobrew.devices import open_device
from isobrew.devices.cpu import contraction, loop
from isobrew.devices.cpu.device import CpuDevice
from isobrew.devices.cpu.isa import choose
from isobrew.devices.memory import Buffer
from isobrew.ir.extent import hint, is_symbolic
from isobrew.ir.size_trace import CURRENT
from isobrew.plan import stages
from isobrew.runtime import variants
from isobrew.runtime.symbolic_variant import SharedArena

# Quick, and thorough.
SEEDS = {"program": (5, 600), "net": (2, 100), "guarded": (3, 300), "gpu": (1, 60), "block": (1, 100)}
KINDS = pytest.mark.parametrize("kind", [ResizedProgram, ResizedTypedProgram])
PAGE = mmap.PAGESIZE


@pytest.fixture(autouse=True)
def eager_settings(monkeypatch):
    """Threads share even the smallest kernels, and symbolic tracing is never given up."""
    monkeypatch.setattr(loop, "TASK_ACCESSES", 8)
    monkeypatch.setattr(contraction, "TASK_PRODUCTS", 64)
    monkeypatch.setattr(variants, "MAX_SPECIALIZED", 99)


def check(case, device):
    (found, untraced), (expected, _) = case.results(device), case.results(open_device("reference"))
    assert_all_same(found, expected)
    return untraced


@KINDS
def test_a_random_program(kind, program_seed):
    check(ResizedFunction(kind, program_seed), CpuDevice(choose(["native", "avx2"][program_seed % 2]), 3))


@KINDS
def test_the_random_programs_do_reuse_their_variants(kind):
    assert sum(ResizedFunction(kind, seed).results(open_device("cpu"))[1] for seed in range(3)) >= 6


def test_a_random_net(net_seed, tmp_path):
    case = RandomNet(net_seed, tmp_path)
    assert_all_same(case.resized_results(open_device("cpu")), case.resized_results(open_device("reference")))


@KINDS
@pytest.mark.parametrize("name", ["opencl", "cuda"])
def test_a_random_program_on_a_gpu(kind, name, gpu_seed):
    device = open_or_skip(name)
    check(ResizedFunction(kind, gpu_seed + 1, 5 if "Portable" in device.description else 10), device)  # PoCL is slow


@pytest.mark.parametrize("name", ["cpu", "emulated", "cuda"])
def test_a_random_program_of_block_products(name, block_seed):
    device = EmulatedCuda() if name == "emulated" else open_or_skip(name)
    check(ResizedFunction(ResizedBlockProgram, block_seed, 5), device)


def test_a_random_net_on_cuda(gpu_seed, tmp_path):
    case = RandomNet(gpu_seed, tmp_path)
    assert_all_same(case.resized_results(open_or_skip("cuda")), case.resized_results(open_device("cpu")))


@pytest.fixture(params=[False, True], ids=["after a page", "before a page"])
def guard_pages(request, monkeypatch):
    """Each value of a symbolic variant starts right after a forbidden page, or ends one vector before one."""
    forbidden, packed = {}, stages.allocate

    def spread(uses, *options):
        values = list(dict.fromkeys(value for values in uses for value in values))
        if not any(is_symbolic(value.size) for value in values):
            return packed(uses, *options)
        offsets, pages = {}, forbidden.setdefault(CURRENT.get(), [0])
        for value in values:
            needed = (value.size * value.dtype.itemsize + 7) // 8 * 8 + 8 * choose("native").lanes
            inside = (needed + PAGE - 1) // PAGE * PAGE
            offsets[value] = pages[-1] + PAGE + (inside - needed) * request.param
            pages.append(pages[-1] + PAGE + inside)
        return offsets, pages[-1] + PAGE

    def take(arena, variant, device, nbytes, inputs):
        memory = np.frombuffer(mmap.mmap(-1, nbytes + PAGE), np.uint8)
        memory[:] = 0x45
        for start in forbidden.get(variant._shapes.sizes, ()):
            page = ctypes.c_void_p(memory.ctypes.data + hint(start))
            assert ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(PAGE), 0) == 0
        return Buffer(memory[:nbytes], nbytes)

    monkeypatch.setattr(stages, "allocate", spread)
    monkeypatch.setattr(SharedArena, "take", take)


@KINDS
@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_kernels_stay_between_guard_pages(kind, guarded_seed, guard_pages):
    check(ResizedFunction(kind, guarded_seed), CpuDevice(choose("native"), 2))
