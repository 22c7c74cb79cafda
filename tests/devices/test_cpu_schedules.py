"""The CPU's special schedules give the reference's bits: bands, shared pointers, short products and partial stores."""

import random
import sys

import numpy as np
import pytest
from random_programs import BINARY, UNARY, RandomProgram
from support import assert_same_bits, awkward, run
from test_random_programs import GuardedCpu

from isobrew.devices import open_device
from isobrew.devices.cpu import caches, contraction, neighbours, short_products
from isobrew.devices.cpu.device import CpuDevice
from isobrew.devices.cpu.isa import choose
from isobrew.ir import primitives
from isobrew.ir.scalar import maximum
from isobrew.ir.tensor import Value
from isobrew.nn import convolution
from isobrew.nn.sliding import Sliding, fold_taps, patches
from isobrew.plan import bands
from isobrew.plan.kernels import Slices
from isobrew.plan.program import Program
from isobrew.plan.slicing import Cores

SEEDS = {"chain": (4, 600)}  # quick, thorough
POINT = Sliding((1, 1), (1, 1), (0, 0), (1, 1))
Cpu = CpuDevice if sys.platform == "win32" else GuardedCpu


@pytest.fixture
def eager(monkeypatch):
    """Makes CPUs that cut into bands whatever can be, and share pointers in the smallest kernels."""
    monkeypatch.setattr(bands, "FILL", 2**30)
    monkeypatch.setattr(bands, "MEMORY", 2**30)
    monkeypatch.setattr(bands, "BALANCE", 0)
    monkeypatch.setattr(neighbours, "MIN_WORK", 0)

    def make(threads):
        device = Cpu(choose("native"), threads)
        device.cores, device.at_end = Cores(threads, cache=1), threads % 2
        return device

    return make


def square(kernel, stride=1, pad=0, dilation=1):
    return Sliding(*((n, n) for n in (kernel, stride, pad, dilation)))


def pooled(x, sliding):
    taps = patches(x, sliding, sliding.count(x.shape[2:]), -np.inf)
    return fold_taps(lambda best, tap: [maximum(best, tap)], [-np.inf], taps, axes=2)[0]


class RandomChain(RandomProgram):
    """Windows over windows, on a tall image. A few results are also read later, and so must be stored whole."""

    def __init__(self, seed):
        super().__init__(seed)
        self.constant = seed % 8 < 7  # or work on the weights comes between the loops
        self.updates = {value: new for value, new in self.updates.items() if value not in self.parameters}

    def grow(self):
        rng = self.rng
        x = self.given((rng.choice([1, 1, 1, 2]), rng.choice([1, 3, 8]), rng.randint(20, 50), rng.randint(5, 19)))
        self.outputs = []
        for number in range(rng.randint(2, 5)):
            kernel, dilation, channels = rng.choice([1, 2, 3, 3, 3, 5]), rng.choice([1, 1, 1, 2]), x.shape[1]
            sliding = square(kernel, rng.choice([1, 1, 2, 3]), rng.choice([0, 1, 1, 2, 4]), dilation)
            sliding = sliding if min(sliding.count(x.shape[2:])) > 0 else POINT
            kind = rng.choice(["dense", "point", "depthwise", "pool"][: 4 if number else 2])
            if kind == "pool":
                y = pooled(x, sliding)
            else:
                sliding, groups = POINT if kind == "point" else sliding, channels if kind == "depthwise" else 1
                filters = channels if kind == "depthwise" else rng.choice([2, 7, 16, 20, 33, 40])
                weights = self.given((filters, channels // groups, *sliding.kernel), True)
                y = convolution.convolve(x, weights, sliding, groups)
            adds = y.shape == x.shape and rng.random() < 0.3
            x = primitives.map(rng.choice(BINARY), x, y) if adds else primitives.map(rng.choice(UNARY), y)
            self.pool.append(x)
            self.outputs += [x] * (rng.random() < 0.1)
        self.outputs.append(x)


def test_a_random_chain(chain_seed, eager):
    case = RandomChain(chain_seed)
    found = case.results(eager(1 + chain_seed % 3))
    for pair in zip(found, case.results(open_device("reference")), strict=True):
        assert_same_bits(*pair)


def checked_kernels(device, record, *shapes):
    rng = np.random.default_rng(0)
    arrays = [awkward(rng, shape, share=0.0002) for shape in shapes]
    executable, kernels = compiled(device, record, arrays)
    executable.run()
    for placed, expected in zip(executable.outputs, run("reference", record, *arrays), strict=True):
        assert_same_bits(device.download(placed), expected)
    assert all(timing.seconds > 0 for timing in executable.profile(1))
    return kernels


def compiled(device, record, arrays):
    inputs = {Value(array.shape): device.upload(array) for array in arrays}
    outputs, weights = record(*(value.whole() for value in inputs)), set(list(inputs)[1:])
    executable = device.compile(Program(inputs, outputs, parameters=weights, parameters_are_constant=True))
    return executable, executable._stage.kernels


def inverted_residual(x, first, depthwise, last):
    wide = convolution.convolve(x, first, POINT)
    return [convolution.convolve(convolution.convolve(wide, depthwise, square(3, 2, 1), wide.shape[1]), last, POINT)]


def test_bands_of_uneven_heights_share_the_rows_between_them(eager):
    kernels = checked_kernels(eager(2), inverted_residual, (1, 5, 25, 19), (19, 5, 1, 1), (19, 1, 3, 3), (3, 19, 1, 1))
    wide, depthwise, _ = (kernel for kernel in kernels if kernel.slices and kernel.slices.bands)
    assert wide.outputs > 25 * 19 * 19
    assert len({band.outputs for band in wide.slices.bands}) > 1
    assert neighbours.neighbours_of(depthwise).inside


def test_a_large_block_is_never_stored_whole():
    device = CpuDevice(choose("native"), 2)
    device.cores = Cores(2, 2**17)
    arrays = [np.zeros(shape) for shape in ((1, 16, 112, 112), (96, 16, 1, 1), (96, 1, 3, 3), (24, 96, 1, 1))]
    assert compiled(device, inverted_residual, arrays)[0].nbytes < 4 * 96 * 112 * 112


def test_taps_too_far_apart_to_be_diverted_together_get_pointers_of_their_own(eager, monkeypatch):
    def record(pixels):
        return [pooled(primitives.map(UNARY[2], pixels, inner=1), square(3, 1, 1))]

    monkeypatch.setattr(neighbours, "MAX_CHECKED", 20)
    *_, kernel = checked_kernels(eager(1), record, (2, 11, 5, 9))
    assert neighbours.neighbours_of(kernel).reach == 11


def test_taps_that_move_apart_from_slice_to_slice_share_no_pointer(eager):
    def record(pixels):
        return [pooled(primitives.map(UNARY[2], pixels, inner=1), square(3, 1, 1))]

    *_, first = compiled(eager(1), record, [np.zeros((2, 11, 5, 9))])[1]
    first, moved = first._replace(slices=None), first.spec.loads[0][1].offset.position
    numbers = tuple(number + (position == moved) for position, number in enumerate(first.numbers))
    assert neighbours.neighbours_of(first._replace(slices=Slices(3, first, False, 0))).inside
    apart = first._replace(slices=Slices(3, first._replace(numbers=numbers), False, 0))
    assert neighbours.neighbours_of(apart) == neighbours.Neighbours()


def biased_product(x, weights, bias):
    return [primitives.map(lambda y, b: maximum(y + b, 0.0), primitives.matmul(x, weights), bias)]


@pytest.mark.skipif(choose("avx2").name != "avx2", reason="needs AVX2")
def test_short_products_store_each_column_and_no_more():
    device, rng, seen = Cpu(choose("avx2"), 2), random.Random(0), set()
    device.at_end = True
    for columns in *range(9, 17), 35, 40:
        rows, depth = rng.randint(30, 70), 4 * rng.randint(1, 9)
        *_, kernel = checked_kernels(device, biased_product, (rows, depth), (depth, columns), (1, columns))
        chosen = short_products.specialization(kernel, contraction.schedule(kernel, device.isa, 2), device.isa)
        seen.add((chosen.has_tail, chosen.last_vectors < chosen.tile.vectors))
    assert len(seen) == 4


def test_a_short_product_that_underflows_from_below_is_plus_zero():
    left, right = np.full((24, 4), -1e-30, np.float32), np.full((4, 16), 1e-30, np.float32)
    (found,) = run("cpu", lambda a, b: [primitives.matmul(a, b)], left, right)
    assert_same_bits(found, np.zeros((24, 16), np.float32))


@pytest.mark.parametrize("cap", ["native", "generic"])
def test_a_ragged_end_is_stored_without_touching_what_follows(cap):
    def record(later, earlier):
        pieces = [primitives.map(UNARY[2], piece) for piece in (later, earlier)]
        return [primitives.concatenate(pieces[::-1], 1)]

    rng = np.random.default_rng(0)
    for width in range(2, 18):
        given = awkward(rng, (3, 17)), awkward(rng, (3, width))
        assert_same_bits(*run(CpuDevice(choose(cap), 1), record, *given), *run("reference", record, *given))


@pytest.mark.parametrize(
    ("text", "size"), [("512K\n", 2**19), ("16384K\n", caches.MOST), ("0K\n", caches.LEAST), ("", caches.USUAL)]
)
def test_the_size_of_the_cache_is_read_and_kept_within_reason(text, size, tmp_path):
    (tmp_path / "size").write_text(text)
    assert caches.level_2_bytes(tmp_path / "size") == size
    assert caches.level_2_bytes(tmp_path / "absent") == caches.USUAL
