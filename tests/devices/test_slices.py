"""Kernels that a thread takes through slice by slice give the bits of whole ones."""

import numpy as np
import pytest
from random_nets import RandomNet
from random_programs import RandomProgram
from support import assert_same_bits, awkward, run

from isobrew.devices import open_device
from isobrew.devices.cpu.device import CpuDevice
from isobrew.devices.cpu.isa import choose
from isobrew.ir import primitives
from isobrew.ir.tensor import Value
from isobrew.nn import convolution
from isobrew.nn.sliding import Sliding
from isobrew.plan import slicing
from isobrew.plan.program import Program

PADDED = Sliding((3, 3), (1, 1), (1, 1), (1, 1))
POINT = Sliding((1, 1), (1, 1), (0, 0), (1, 1))
SEEDS = {"program": (10, 1500), "net": (3, 300)}  # quick, thorough


@pytest.fixture
def eager(monkeypatch):
    """Makes CPUs that slice whatever can be sliced."""
    monkeypatch.setattr(slicing, "MIN_SLICES", 1)
    monkeypatch.setattr(slicing, "BALANCE", 0)
    monkeypatch.setattr(slicing.Slicer, "_pays", lambda *_: True)

    def make(threads):
        device = CpuDevice(choose("native"), threads)
        device.cores = slicing.Cores(threads, cache=1)
        return device

    return make


def separable(x, first, depthwise, last):
    wide = convolution.convolve(x, first, POINT)
    return [convolution.convolve(convolution.convolve(wide, depthwise, PADDED, wide.shape[1]), last, POINT)]


def winograd(x, first, second):
    middle = convolution.convolve(x, first, PADDED)
    return [middle, convolution.convolve(middle, second, PADDED)]


CASES = {
    "samples": (separable, (6, 5, 7, 9), (19, 5, 1, 1), (19, 1, 3, 3), (3, 19, 1, 1)),
    "rows": (separable, (1, 5, 12, 9), (19, 5, 1, 1), (19, 1, 3, 3), (3, 19, 1, 1)),
    "tiles of samples": (winograd, (4, 32, 9, 10), (33, 32, 3, 3), (32, 33, 3, 3)),
    "rows of tiles": (winograd, (1, 32, 15, 10), (33, 32, 3, 3), (32, 33, 3, 3)),
}


def compiled(device, record, *shapes):
    rng = np.random.default_rng(0)
    arrays = [awkward(rng, shape, share=0.0002) for shape in shapes]
    inputs = {Value(array.shape): device.upload(array) for array in arrays}
    program = Program(inputs, record(*(value.whole() for value in inputs)))
    return device.compile(program), run("reference", record, *arrays), list(inputs.values())


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("case", CASES)
def test_slices_have_the_references_bits(eager, case, threads):
    executable, expected, _ = compiled(device := eager(threads), *CASES[case])
    executable.run()
    for placed, array in zip(executable.outputs, expected, strict=True):
        assert_same_bits(device.download(placed), array)
    timings = executable.profile(2)
    assert sum("slices" in timing.kind for timing in timings) >= 2
    assert all(timing.seconds > 0 for timing in timings)


def test_a_cut_waits_for_the_end_of_a_run(eager):
    executable, (expected,), (x, *_) = compiled(device := eager(2), *CASES["samples"])
    for _ in executable.run_in_parts((frozenset([x.buffer]),)):
        x.buffer.handle.view(np.float32).fill(np.nan)
    assert np.isnan(x.buffer.handle.view(np.float32)).all()
    assert_same_bits(device.download(executable.outputs[0]), expected)


def test_a_slice_that_reads_its_neighbours_waits_for_them(eager):
    def record(x, weights):
        y = convolution.convolve(x, weights, POINT)
        backwards = y.view(y.shape, [(0, -1), (1, 1), (2, -1), (3, -1)], (3, 0, 5, 5))
        return [convolution.convolve(primitives.add(y, backwards), weights, POINT)]

    executable, (expected,), _ = compiled(device := eager(1), record, (4, 8, 6, 6), (8, 8, 1, 1))
    executable.run()
    assert_same_bits(device.download(executable.outputs[0]), expected)


def test_what_passes_between_sliced_kernels_takes_no_memory_by_the_sample():
    def size(batch):
        device, shapes = CpuDevice(choose("native"), 2), [(batch, 8, 32, 32), (256, 8, 1, 1), (256, 1, 3, 3)]
        inputs = {Value(shape): device.upload(np.zeros(shape)) for shape in (*shapes, (8, 256, 1, 1))}
        return device.compile(Program(inputs, separable(*(value.whole() for value in inputs)))).nbytes

    assert size(64) - size(8) < 4 * 56 * 32 * 32 * 32


def check(case, eager):
    expected = case.results(open_device("reference"))
    for threads, fuse in (1, True), (2, False):
        for pair in zip(case.results(eager(threads), fuse=fuse), expected, strict=True):
            assert_same_bits(*pair)


def test_a_random_program(program_seed, eager):
    check(RandomProgram(program_seed), eager)


def test_a_random_net(net_seed, eager, tmp_path):
    check(RandomNet(net_seed, tmp_path), eager)
