"""The CPU's kernels over blocks and bytes give the reference's bits in each form that this processor can run."""

import numpy as np
import pytest
from support import assert_same_bits, run

from isobrew.devices import open_device
from isobrew.devices.cpu.device import CpuDevice
from isobrew.devices.cpu.isa import InstructionSet, choose
from isobrew.ir import primitives
from isobrew.ir.arithmetic import BLOCK16
from isobrew.ir.half import to_half
from isobrew.ir.scalar import wrapped
from isobrew.ir.tensor import Value
from isobrew.ir.types import FLOAT16, INT16
from isobrew.nn import convolution
from isobrew.nn.convolution import without_subnormals
from isobrew.nn.matrices import times_weights
from isobrew.nn.sliding import Sliding
from isobrew.plan.block_words import as_int16
from isobrew.plan.program import Program


class Portable(InstructionSet):
    """Takes the code that is written for other processors than x86."""

    is_x86 = False


GENERIC = choose("generic")
SETS = {
    "native": choose("native"),
    "generic": GENERIC,
    "16 lanes": Portable(*GENERIC._replace(name="portable", lanes=16, tile_rows=(3, 2))),
}


@pytest.mark.parametrize("name", SETS)
def test_a_convolution_over_blocks_and_its_weight_gradient(name):
    rng, sliding = np.random.default_rng(0), Sliding((2,), (1,), (1,), (1,))
    arrays = [rng.standard_normal(shape) for shape in [(2, 256, 70), (35, 256, 2), (2, 35, 71)]]

    def record(x, w, dy):
        return [
            convolution.convolve(x, w, sliding, 1, BLOCK16),
            convolution.weight_gradient(x, dy, sliding, 1, BLOCK16),
        ]

    for pair in zip(run(CpuDevice(SETS[name], 2), record, *arrays), run("reference", record, *arrays), strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize("name", SETS)
def test_products_of_bytes_are_exact(name):
    rng = np.random.default_rng(1)
    a, b = rng.integers(0, 256, (13, 1200), np.uint8), rng.integers(-128, 128, (48, 1200), np.int8)
    a[0], b[0], b[1] = 255, -128, 127
    words = a.view(np.uint32), b.view(np.int32).T
    (found,) = run(CpuDevice(SETS[name], 2), lambda a, b: [primitives.matmul(a, b)], *words, typed=True)
    np.testing.assert_array_equal(found, a.astype(int) @ b.astype(int).T)


def test_every_whole_is_encoded_as_float16_rounds_it():
    wholes = np.arange(-8190, 8191, dtype=np.float32)

    def record(x):
        stored = primitives.map(to_half, x, dtype=FLOAT16)
        in_passing = primitives.map(lambda x: as_int16(wrapped(to_half(x), FLOAT16)), x, dtype=INT16)
        return [primitives.map(as_int16, stored, dtype=INT16), in_passing]

    for found in run("cpu", record, wholes):
        np.testing.assert_array_equal(found, wholes.astype(np.float16).astype(np.int16))


def plan_of_product(depth, columns):
    device = open_device("cpu")
    x, w = Value((3, depth)), Value((depth, columns))
    inputs = {value: device.upload(np.zeros(value.shape)) for value in (x, w)}
    y = times_weights(x.whole(), without_subnormals(w.whole()), BLOCK16)
    program = Program(inputs, [y], parameters={w}, parameters_are_constant=True)
    return device.plan(program)


def test_rounding_the_weights_leaves_16_bits_of_each():
    assert 2 <= plan_of_product(512, 1001).setup.arena_size / (512 * 1001) < 2.25


@pytest.mark.parametrize(("depth", "kernels"), [(128, 2), (100, 4)])
def test_weights_are_rounded_once_even_if_their_blocks_need_zeros(depth, kernels):
    assert len(plan_of_product(depth, 64).main.kernels) == kernels


def test_products_of_which_one_row_is_read(device):
    """As a classifier reads its first token. The planner then replaces the nodes that round the inputs."""

    def record(x, w):
        for _ in range(2):
            x = times_weights(x, w, BLOCK16)
        return [times_weights(x.at(0, 3), w, BLOCK16)]

    arrays = np.random.default_rng(2).standard_normal((2, 128, 128))
    assert_same_bits(*run(device, record, *arrays), *run("reference", record, *arrays))
