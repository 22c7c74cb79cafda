"""A GPU's contraction over blocks has the reference's bits with every tile, and tensor cores are used only if exact."""

import numpy as np
import pytest
from block_cases import CHAINS, GRADIENTS, POINTWISE, SQUARE, STEPS, Chain, with_tile
from emulated_cuda import EmulatedCuda, adder_bits
from support import assert_same_bits, open_or_skip, run

from isobrew.devices.gpu import block_tiles, exact_sums
from isobrew.devices.gpu.block_tiles import MMA, WGMMA
from isobrew.devices.memory import Buffer
from isobrew.errors import DeviceError
from isobrew.ir import primitives, scalar
from isobrew.ir.arithmetic import BLOCK16
from isobrew.ir.scan import scan
from isobrew.ir.tensor import Value
from isobrew.nn import convolution
from isobrew.nn.matrices import times_weights
from isobrew.plan.block_nodes import LENGTHS
from isobrew.plan.planner import make_plan
from isobrew.plan.program import Program

TILES = list(block_tiles.TILE_COSTS)
# What the emulated card runs unless the run is thorough, by the tile's rows, columns, share of rows, and step.
QUICK = {(128, 128, 32, 128): CHAINS[0], (128, 96, 16, 96): CHAINS[1], (128, 128, 16, 64): GRADIENTS[1]}
QUICK |= {(128, 96, 64, 0): CHAINS[1], (128, 64, 64, 0): GRADIENTS[0], (32, 64, 16, 0): CHAINS[0]}
QUICK |= {(16, 32, 16, 0): GRADIENTS[2], (32, 48, 4, 0): CHAINS[1], (64, 64, 4, 0): GRADIENTS[0]}
EXPECTED = {}


def check(device, case):
    if case not in EXPECTED:
        EXPECTED[case] = run("reference", case.record, *case.arrays())
    for found, expected in zip(run(device, case.record, *case.arrays()), EXPECTED[case], strict=True):
        assert np.isfinite(expected).mean() > 0.5
        assert_same_bits(found, expected)


@pytest.mark.parametrize("name", ["emulated", "cuda", "opencl"])
@pytest.mark.parametrize("tile", TILES, ids=lambda tile: "-".join(map(str, tile)))
def test_a_tile_changes_no_bit(name, tile, request):
    is_thorough = request.config.getoption("thorough") or name == "cuda"
    quick = QUICK.get((*tile[:3], tile.step))
    if not (is_thorough or (name == "emulated" and quick)):
        pytest.skip("only with --thorough, since compiling takes long")
    device = EmulatedCuda(True) if name == "emulated" else open_or_skip(name)
    if tile.on_tensor_cores and tile.instruction not in device.exact_instructions:
        pytest.skip(f"needs {tile.instruction}")
    tried = 0
    for case in [*CHAINS, *GRADIENTS] if is_thorough else [quick]:
        with with_tile(device, tile, case.is_tried) as chosen:
            check(device, case)
        tried += chosen.tried
    assert tried or tile.stages * tile.blocks(64) * tile.block_bytes(64) > device.shared_bytes


def main_kernels(record, arrays, weights):
    values = [Value(array.shape) for array in arrays]
    inputs = {value: Buffer(None, 4 * value.size).row_major(value.shape) for value in values}
    program = Program(inputs, record(*(value.whole() for value in values)), {}, set(values[-weights:]), True)
    return make_plan(program, lambda columns: columns, in_place=True).main.kernels


def stored_bytes(kernel):
    return [kernel.spec.region_types[access.region].itemsize for access, _ in kernel.spec.stores]


def test_a_product_rounds_its_result_and_stores_float32_only_if_that_is_read():
    case = Chain(64, 128)
    for first, expected in (0, [4, 4, 2, 4, 2]), (1, [4, 2, 4, 2]):
        kernels = main_kernels(lambda *given, first=first: case.record(*given)[first:], case.arrays(), 3)
        assert [stored_bytes(kernel) for kernel in kernels if kernel.spec.factors] == [expected, [4], [4]]
        assert len(kernels) == 6  # two copies and the rounding of the input besides


@pytest.mark.parametrize("name", ["emulated", "cuda", "opencl"])
@pytest.mark.parametrize("case", STEPS, ids=lambda case: "-".join(map(str, case.pixels)))
def test_boxes_are_folded_where_their_channels_are_rounded(case, name, request):
    if not (request.config.getoption("thorough") or name == "cuda" or (name, case) == ("emulated", STEPS[0])):
        pytest.skip("only with --thorough, since compiling takes long")
    check(EmulatedCuda(True) if name == "emulated" else open_or_skip(name), case)


def test_a_gradient_that_is_rounded_in_two_ways_is_not_stored():
    found = [[k for k in main_kernels(case.record, case.arrays(), 1) if k.spec.box] for case in STEPS]
    assert [[kernel.spec.box for kernel in each] for each in found] == [[64, 64], [64, 64], [32, 32], [16, 16], []]
    assert list(map(stored_bytes, found[0])) == [[4, 4, 2, 4], [4, 2, 4, 2]]


def test_one_kernel_rounds_a_value_for_all_its_users():
    def record(x, *weights):
        return [times_weights(x, each, BLOCK16) for each in weights]

    arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(37, 96), *[(96, 64)] * 3]]
    assert list(map(stored_bytes, main_kernels(record, arrays, 3))) == [[4, 2] * 3, [4], [4], [4]]
    for pair in zip(run(EmulatedCuda(True), record, *arrays), run("reference", record, *arrays), strict=True):
        assert_same_bits(*pair)


def test_weights_are_not_rounded_again_in_each_call_when_one_row_is_as_large_as_their_gains():
    def record(x, first, second):
        hidden = primitives.map(lambda y: scalar.maximum(y, 0.0), times_weights(x, first, BLOCK16))
        return [times_weights(hidden, second, BLOCK16)]

    arrays = [np.ones(shape, np.float32) for shape in [(1, 128), (128, 128), (128, 128)]]
    assert list(map(stored_bytes, main_kernels(record, arrays, 2))) == [[4, 2], [4, 2], [4]]


def weights_from_the_result(x, w):
    """The second product's gains depend on the first, so its rounding cannot move into that."""
    y = times_weights(x, w, BLOCK16)
    return [times_weights(y, y, BLOCK16)]


def in_a_scan(x, w):
    def step(states, elements):
        y = primitives.add(times_weights(times_weights(states[0], w, BLOCK16), w, BLOCK16), elements[0])
        return [primitives.map(lambda a: scalar.minimum(a * 0.01, 2.0), y)]

    return scan(step, [x.part(0, 0, 16)], [x.split(0, 4, 16)])


def transposed_between(x, w):
    return [times_weights(times_weights(x, w, BLOCK16).transpose(1, 0), w, BLOCK16)]


@pytest.mark.parametrize("record", [weights_from_the_result, in_a_scan, transposed_between])
def test_products_that_follow_one_another(record):
    arrays = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    assert_same_bits(*run(EmulatedCuda(True), record, *arrays), *run("reference", record, *arrays))


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("on_right", [False, True])
def test_the_trial_blocks_keep_to_the_bound_and_come_near_it(length, on_right):
    left, right = exact_sums.worst_blocks(length, on_right)
    for factor in left, right:
        np.testing.assert_array_equal(factor.astype(np.float16), factor)
    assert 0.99 * 2**24 < np.einsum("ibk,jbk->ijb", abs(left), abs(right)).max() < 2**24


class WithoutWgmma(EmulatedCuda):
    def build(self, source):
        if "wgmma.mma_async" in source:
            raise DeviceError("no such instruction\nand a long log")
        return super().build(source)


class OldCard(EmulatedCuda):
    tensor_instructions = ()


@pytest.mark.parametrize(
    ("kind", "bits", "exact", "complaints"),
    [
        (EmulatedCuda, 24, (MMA, WGMMA), []),
        (EmulatedCuda, 23, (), ["mma.sync does not add blocks exactly", "wgmma does not add blocks exactly"]),
        (WithoutWgmma, 24, (MMA,), ["wgmma cannot be used (no such instruction)"]),
        (OldCard, 24, (), []),
    ],
)
def test_tensor_cores_are_used_only_if_they_pass_their_test(kind, bits, exact, complaints, capsys):
    device = kind()
    x, w = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(1, 64, 3, 3), (64, 64, 1, 1)])
    with adder_bits(bits):
        run(device, lambda x: [convolution.convolve(x, x, SQUARE)], x)
        assert "exact_instructions" not in vars(device)

        def record(x, w):
            return [convolution.convolve(x, w, POINTWISE, 1, BLOCK16)]

        assert_same_bits(*run(device, record, x, w), *run("reference", record, x, w))
    assert device.exact_instructions == exact
    assert device.description.endswith("block16 on tensor cores" if exact else "block16 with plain fma")
    assert [line.partition(" as its ")[2] for line in capsys.readouterr().err.splitlines()] == complaints


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("await_copies<STAGES - 2>", "await_copies<STAGES - 1>"),
        (", publish_copies()", ""),
        ("SYNC();  // all threads' copies", "//"),
        ("memory;\n  SYNC();", "memory;"),
    ],
)
def test_the_emulation_shows_a_missing_wait_or_barrier(right, wrong):
    class Broken(EmulatedCuda):
        def build(self, source):
            return super().build(source.replace(right, wrong))

    with with_tile(device := Broken(True), TILES[1]), pytest.raises((AssertionError, DeviceError)):
        check(device, GRADIENTS[0])
