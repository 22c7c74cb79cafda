"""block16 against its definition, at the bound of its proof, and beside bfloat16."""

import itertools

import block_definition
import numpy as np
import pytest
from support import assert_same_bits, awkward, run, skip_unless_slow
from test_convolution import by_definition

from isobrew.ir.arithmetic import BLOCK16, DIRECT
from isobrew.nn import blocks, convolution
from isobrew.nn.matrices import times_weights
from isobrew.nn.sliding import Sliding

# image, filters, kernel, stride, pad, dilation, groups
CASES = {
    "pointwise": ((2, 128, 5, 7), 64, (1, 1), 1, 0, 1, 1),
    "blocks of 48": ((3, 90, 9, 6), 20, (3, 3), 1, 1, 1, 1),
    "strided": ((2, 16, 9, 8), 33, (3, 2), 2, 1, 1, 1),
    "grouped": ((2, 200, 5, 4), 34, (3, 3), 2, 1, 1, 2),
    "dilated, one axis": ((1, 24, 31), 70, (5,), 3, 2, 2, 1),
    "three axes": ((2, 32, 3, 4, 3), 16, (2, 2, 2), 1, 1, 1, 1),
    "several runs": ((8, 16, 24, 16), 16, (2, 2), 1, 0, 1, 1),
}


def normal(rng, shape):
    return rng.standard_normal(shape, np.float32)


def extreme(rng, shape):
    """Rows of any magnitude, and a few numbers that are not finite."""
    magnitudes = 10.0 ** rng.choice([-42, -30, -19, -3, 0, 0, 0, 0, 0, 4, 17], (shape[0], 1, *shape[2:]))
    return (awkward(rng, shape, 6 / np.prod(shape)) * magnitudes).astype(np.float32)


def operands(image, filters, kernel, stride, pad, dilation, groups, draw=normal):
    rng, sliding = np.random.default_rng(7), Sliding(kernel, *((n,) * len(kernel) for n in (stride, pad, dilation)))
    shapes = image, (filters, image[1] // groups, *kernel), (image[0], filters, *sliding.count(image[2:]))
    return *(draw(rng, shape) for shape in shapes), sliding, groups


def products(device, x, weights, dy, sliding, groups, arithmetic=BLOCK16):
    def record(x, weights, dy):
        return [
            convolution.convolve(x, weights, sliding, groups, arithmetic),
            convolution.input_gradient(dy, weights, sliding, x.shape[2:], groups, arithmetic),
            convolution.weight_gradient(x, dy, sliding, groups, arithmetic),
        ]

    return run(device, record, x, weights, dy)


def error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("draw", [normal, extreme])
@pytest.mark.parametrize("case", ["pointwise", "blocks of 48", "strided"])
@np.errstate(all="ignore")
def test_the_reference_follows_the_definition(case, draw):
    x, weights, dy, sliding, _ = given = operands(*CASES[case], draw)
    (y, dx, dw), (stride, _), (pad, _) = products("reference", *given), sliding.stride, sliding.pad
    assert np.isfinite(y).mean() > 0.2
    assert_same_bits(y, block_definition.convolve(x, weights, stride, pad, y.shape[2:]))
    assert_same_bits(dw, block_definition.weight_gradient(x, dy, sliding.kernel, stride, pad))
    if case == "pointwise":
        assert_same_bits(dx, block_definition.convolve(dy, weights.swapaxes(0, 1), 1, 0, x.shape[2:]))


@pytest.mark.parametrize("case", CASES)
def test_a_convolution_and_its_gradients_are_rounded_a_little(case):
    given = operands(*CASES[case])
    exact = by_definition(*(array.astype(float) for array in given[:3]), *given[3:])
    for got, wanted in zip(products("reference", *given), exact, strict=True):
        assert 1e-4 < error(got, wanted) < 2.3e-3  # bfloat16 gives the latter


@pytest.mark.parametrize("case", CASES)
@np.errstate(all="ignore")
def test_every_device_gives_the_references_bits(case, device, request):
    if device.name.startswith("opencl") and case != "strided":
        skip_unless_slow(request)
    for draw in normal, extreme:
        given = operands(*CASES[case], draw)
        for got, wanted in zip(products(device, *given), products("reference", *given), strict=True):
            assert_same_bits(got, wanted)


@pytest.mark.parametrize(
    "case",
    [
        ((1, 15, 6, 6), 64, (3, 3), 1, 1, 1, 1),
        ((1, 64, 6, 6), 63, (1, 1), 1, 0, 1, 1),
        ((1, 64, 6, 6), 64, (3, 3), 1, 1, 1, 8),
    ],
)
def test_narrow_layers_stay_float32(case):
    given = operands(*case)
    for got, wanted in zip(products("reference", *given), products("reference", *given, DIRECT), strict=True):
        assert_same_bits(got, wanted)


def product(device, x, weights):
    return run(device, lambda x, weights: [times_weights(x, weights, BLOCK16)], x, weights)[0]


def longest_blocks():
    """Rows with a norm of nearly 4088 whose elements lie just above a half, so that all round away from zero."""
    rng = np.random.default_rng(1)
    rows = abs(rng.standard_normal((40000, 64))) ** rng.uniform(0, 3, (40000, 1)) ** 4
    rows = np.floor(rows * 4088 / np.linalg.norm(rows, axis=1, keepdims=True)) + 0.52
    rows = rows[abs(np.linalg.norm(rows, axis=1) - 4088) < 0.03]
    rows = rows[np.argsort(rows.max(axis=1))[np.linspace(0, len(rows) - 1, 16).astype(int)]]
    return np.vstack([np.roll(row, shift) for row in rows for shift in range(64)]).astype(np.float32)


def test_blocks_at_the_bound_of_the_norms(device):
    rows = longest_blocks()  # each place has every size, so that all gains are 1
    signs = np.where(np.arange(64) < 32, 1, -1).astype(np.float32)
    x = np.vstack([rows[::16], -rows[::64], rows[::64] * signs])
    wholes = run("reference", lambda x, gains: [blocks.round_inputs(x, gains).wholes], rows, np.ones(64))[0]
    assert 4091**2 < np.square(wholes.astype(float)).sum(-1).max() < 2**24
    assert wholes.max() > 4000
    assert_same_bits(product(device, x, rows.T), product("reference", x, rows.T))


def test_blocks_at_the_bound_of_the_weight_gradient(device):
    rng = np.random.default_rng(2)
    x = np.where(rng.random((64, 64)) < np.linspace(0, 1, 64), 1, 2047 / 2048) * rng.choice([-1, 1], 64)
    x[0] = np.sign(x[0])
    dy = np.tile(np.repeat([126.52, 127.52, 126.52], [30, 30, 4])[:, None], 64)
    dy[:, 1::4] = np.where(np.arange(64), 0.52, 8094.6)[:, None]
    dy[32:, 2::4] *= -1
    given = x, np.ones((64, 64)), dy, Sliding((), (), (), ()), 1
    wholes = run("reference", lambda dy: [blocks.round_by_magnitudes(dy.transpose(1, 0), 1).wholes], dy)[0]
    assert 8150 < abs(wholes.astype(float)).sum(-1).max() < 2**13
    assert_same_bits(products(device, *given)[2], products("reference", *given)[2])


def test_boxes_follow_the_definition():
    for pixels in itertools.product([1, 2, 3, 16, 24, 33, 64, 128], *[[1, 3, 7, 8, 15, 16, 32, 300]] * 2):
        assert blocks.pixel_block(pixels) == tuple(block_definition.box_for(np.array(pixels))), pixels


@pytest.mark.parametrize("outliers", [0, 5, 24, 32, 40])
def test_gains_follow_the_definition(outliers):
    rng = np.random.default_rng(6)
    x, weights = normal(rng, (3, 64)), normal(rng, (64, 64))
    weights[:outliers] /= 10
    wanted = block_definition.convolve(x[..., None, None], weights.T[..., None, None], 1, 0, (1, 1))
    assert_same_bits(product("reference", x, weights), wanted[..., 0, 0])


def test_what_is_not_finite_spoils_only_what_it_reaches():
    rng = np.random.default_rng(3)
    x, weights = normal(rng, (6, 128)), normal(rng, (128, 64))
    x[1, 5], x[2, 100], x[3, 0], weights[7, 9], weights[8, 10] = np.nan, np.inf, 3e19, np.nan, -np.inf
    spoilt = np.isin(np.arange(6), [1, 2, 3])[:, None] | np.isin(np.arange(64), [9, 10])
    np.testing.assert_array_equal(np.isnan(product("cpu", x, weights)), spoilt)


@pytest.mark.parametrize(("inputs", "weights"), [(2.0**-50, 2.0**90), (2.0**58, 2.0**-90)])
def test_a_power_of_two_changes_no_digit(inputs, weights):
    rng = np.random.default_rng(4)
    x, w = normal(rng, (6, 128)), normal(rng, (128, 64))
    assert_same_bits(product("cpu", x * inputs, w * weights), product("cpu", x, w) * np.float32(inputs * weights))


def bfloat16(x):
    bits = x.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).view(np.float32).astype(float)


@pytest.mark.parametrize("scales", [np.logspace(-2, 2, 128), [1, 100] * 64, [1e3, *[1] * 127], [1e-3, *[1] * 127]])
def test_channels_and_filters_of_any_scale_do_better_than_in_bfloat16(scales):
    rng = np.random.default_rng(5)
    scales, filters = rng.permutation(scales), np.logspace(-3, 3, 64)
    x = (normal(rng, (200, 128)).clip(0) * scales).astype(np.float32)
    weights = (normal(rng, (128, 64)) / scales[:, None] * filters).astype(np.float32)
    exact = x.astype(float) @ weights / filters
    found, other = product("cpu", x, weights) / filters, bfloat16(x) @ bfloat16(weights) / filters
    assert error(found, exact) < 0.5 * error(other, exact)
