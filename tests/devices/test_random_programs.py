"""Random programs and nets have the reference's bits, and stay inside their memory. `--thorough` tries thousands."""

import itertools
import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from apart import compile_apart
from emulated_cuda import EmulatedCuda
from guard_pages import guarded
from random_nets import RandomNet
from random_programs import BlockProgram, RandomProgram
from support import assert_same_bits, open_or_skip, run
from typed_programs import TypedProgram
from typed_values import assert_all_same

from isobrew.devices import open_device
from isobrew.devices.cpu import contraction, loop
from isobrew.devices.cpu.device import CpuDevice
from isobrew.devices.cpu.isa import choose, neon
from isobrew.devices.memory import Buffer
from isobrew.errors import ModelError
from isobrew.ir import primitives
from isobrew.nn import convolution
from isobrew.nn import sliding as windows
from isobrew.plan.planner import make_plan
from isobrew.plan.program import Program
from isobrew.plan.slicing import Cores

# Quick, and thorough.
SEEDS = {"program": (14, 3000), "typed": (10, 2000), "net": (2, 300), "guarded": (6, 1000), "opencl": (2, 100)}
SEEDS |= {"block": (1, 300), "slow_block": (0, 20)}


@pytest.fixture
def small_tasks(monkeypatch):
    """Has threads share even the smallest kernels."""
    monkeypatch.setattr(loop, "TASK_ACCESSES", 8)
    monkeypatch.setattr(contraction, "TASK_PRODUCTS", 64)


def check_on_cpus(case, seed):
    expected = case.results(open_device("reference"))
    assert_all_same(case.results(CpuDevice(choose("native"), 1)), expected)
    assert_all_same(case.results(CpuDevice(choose("avx2"), 3), fuse=seed % 3 > 0), expected)


def test_a_random_program(program_seed, small_tasks):
    check_on_cpus(RandomProgram(program_seed), program_seed)


def test_a_random_typed_program(typed_seed, small_tasks):
    check_on_cpus(TypedProgram(typed_seed), typed_seed)


def test_a_random_net(net_seed, small_tasks, tmp_path):
    check_on_cpus(RandomNet(net_seed, tmp_path), net_seed)


@pytest.mark.parametrize("kind", [RandomProgram, TypedProgram])
def test_a_random_program_on_opencl(kind, opencl_seed):
    case = kind(opencl_seed + 4)
    assert_all_same(case.results(open_or_skip("opencl")), case.results(open_device("reference")))


def test_a_random_typed_program_on_cuda(typed_seed):
    case = TypedProgram(typed_seed)
    assert_all_same(case.results(open_or_skip("cuda")), case.results(open_device("reference")))


class GuardedCpu(CpuDevice):
    """Each buffer is full of rubbish, and starts right after a forbidden page or ends one vector before one."""

    at_end, widest = False, 4  # the bytes of a lane

    def allocate(self, nbytes):
        needed = -(-nbytes // self.widest) * self.widest + self.isa.lanes * self.widest
        return Buffer(guarded(needed, self.at_end)[:nbytes], nbytes)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("kind", [RandomProgram, TypedProgram])
def test_kernels_stay_between_guard_pages(kind, guarded_seed, small_tasks):
    case, device = kind(guarded_seed), GuardedCpu(choose("native"), 2)
    device.widest = 8 if kind is TypedProgram else 4
    expected = case.results(open_device("reference"))
    for device.at_end in False, True:
        assert_all_same(case.results(device, compile=compile_apart), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("name", ["cpu", "emulated"])
def test_a_random_program_of_block_products_between_guard_pages(name, block_seed, small_tasks):
    case = BlockProgram(block_seed)
    device = GuardedCpu(choose("native"), 2) if name == "cpu" else EmulatedCuda(block_seed % 4 < 3)
    expected = case.results(open_device("reference"))
    assert_all_same(case.results(device, fuse=block_seed % 5 < 4), expected)
    for device.at_end in False, True:
        assert_all_same(case.results(device, compile=compile_apart), expected)


def test_a_random_program_of_block_products_on_cuda(block_seed):
    case = BlockProgram(block_seed)
    assert_all_same(case.results(open_or_skip("cuda")), case.results(open_device("reference")))


def test_a_random_program_of_block_products_on_opencl(slow_block_seed):
    case = BlockProgram(slow_block_seed)
    assert_all_same(case.results(open_or_skip("opencl")), case.results(open_device("reference")))


@pytest.mark.parametrize("channels", [1, 2, 3, 5, 27, 29, 30, 33])
def test_a_tile_that_takes_several_products_an_iteration_keeps_to_its_chains_and_rows(channels):
    """From 29 channels on, a 3x3 kernel's sum has a second chain, which starts in the middle of a row of taps."""

    def record(pixels, weights):
        sliding = windows.Sliding((3, 3), (2, 2), (1, 1), (1, 1))
        return [convolution.convolve(pixels.transpose(0, 3, 1, 2), weights, sliding)]

    rng = np.random.default_rng(channels)
    given = rng.standard_normal((1, 7, 9, channels), np.float32), rng.standard_normal((5, channels, 3, 3), np.float32)
    device = CpuDevice(choose("native")._replace(tile_steps=(2, 3)), 1)
    assert_all_same(run(device, record, *given), run("reference", record, *given))


def test_a_store_outside_an_axis_of_extent_one_is_dropped_when_fused(device):
    """Pooling's gradient on an image one pixel wide, and then a map."""

    def record(dy):
        sliding = windows.Sliding((1, 1), (1, 3), (0, 0), (1, 1))
        return [primitives.map(lambda a: -a, windows.sum_over_windows(lambda a: a, sliding, (6, 1), [dy]))]

    dy = np.arange(1, 13, dtype=np.float32).reshape(1, 2, 6, 1)
    assert_same_bits(*run(device, record, dy), -dy)


def test_a_window_that_would_wrap_32_bits_is_refused():
    def record(x):
        return [primitives.copy(primitives.window(x, (5,), [(0, 2**30)], (0,)))]

    with pytest.raises(ModelError, match="the limit is 2147483647"):
        run("cpu", record, np.ones(3, np.float32))


@pytest.mark.parametrize("isa", [choose("native"), choose("avx2"), choose("generic"), neon("")], ids=lambda i: i.name)
def test_a_schedule_covers_each_tile_and_panel_once(isa, request):
    rng = random.Random(0)
    for _ in range(20_000 if request.config.getoption("thorough") else 500):
        groups, rows, columns, depth = (int(most ** rng.random()) for most in (40, 5000, 1100, 5000))
        threads, width = rng.choice([1, 2, 3, 4, 5, 7, 16, 64]), contraction.panel_width(columns, isa)
        matmul = SimpleNamespace(
            depth=depth, width=width, pitch=0, is_integer=False, units=None, left=SimpleNamespace(depth=((depth, 1),))
        )
        plan = contraction.schedule(
            SimpleNamespace(extents=(groups, rows, columns), matmul=matmul, spec=SimpleNamespace(stores=())),
            isa,
            threads,
        )
        _, tiles, height, taller, row_parts, panels, panel_parts, by_columns, bands = plan.numbers
        assert tiles * height + taller == rows
        assert 1 <= plan.short.rows <= plan.tall.rows <= isa.tile_rows[plan.specialization.vectors - 1]
        # The driver's loops run at least once, so no share may be empty.
        assert 1 <= tiles // row_parts <= -(-tiles // row_parts) <= contraction.MAX_TILES
        assert 1 <= panel_parts <= panels == -(-columns // width)
        band_parts, taken = row_parts * panel_parts // bands, []
        for task in range(plan.tasks):  # as `contraction.source` reads it
            band, rest = divmod(task, groups * band_parts)
            group, part = divmod(rest, band_parts)
            major, minor = divmod(band * band_parts + part, row_parts if by_columns else panel_parts)
            taken.append((group, minor, major) if by_columns else (group, major, minor))
        assert sorted(taken) == list(itertools.product(range(groups), range(row_parts), range(panel_parts)))


@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_can_be_printed_and_printing_changes_no_kernel(seed, monkeypatch, capsys):
    case = RandomProgram(seed)
    inputs = {value: Buffer(None, 4 * value.size).row_major(value.shape) for value in case.arrays}

    def planned(setting):
        monkeypatch.setenv("ISOBREW_DUMP", setting)
        program = Program(inputs, case.outputs, case.updates, case.parameters, case.constant)
        plan = make_plan(program, lambda columns: 8, Cores(2, 1))
        return [kernel[:2] for kernel in plan.setup.kernels + plan.main.kernels], capsys.readouterr().err

    (kernels, silence), first, second = map(planned, ["", "all", "all"])
    assert first == second
    assert first[0] == kernels and not silence
    assert first[1].count("\nkernel ") == len(kernels)
