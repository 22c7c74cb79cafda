"""Seeded property tests: every primitive, on every device, has the reference's bits."""

import itertools

import numpy as np
import pytest
from convolution_cases import CONVOLUTIONS, convolution_case
from support import SPECIALS, assert_same_bits, awkward, open_or_skip, run, skip_unless_slow

from isobrew.devices import open_device
from isobrew.ir import functions, primitives, random, reduction, scalar
from isobrew.nn import convolution
from isobrew.nn import sliding as windows
from isobrew.nn.sliding import Sliding

CPUS = {"avx2": ("avx2", 5), "generic": ("generic", 1)}
QUICK_CONVOLUTIONS = {"first layer", "two chains", "grouped and dilated", "depthwise", "winograd 2x2"}
EXPECTED = {}  # by test and turn, since the reference takes longer than the devices that it judges


@pytest.fixture(params=["cpu", *CPUS, "opencl", "cuda"])
def agrees(request, monkeypatch):
    """Checks a recording against the reference, fused and not."""
    name, threads = request.param, None
    if name in CPUS:
        monkeypatch.setenv("ISOBREW_CPU", CPUS[name][0])
        name, threads = "cpu", CPUS[name][1]
    device = open_device(name, threads) if name == "cpu" else open_or_skip(name)

    case = (
        request.function,
        repr({key: value for key, value in request.node.callspec.params.items() if key != "agrees"}),
    )
    turns = itertools.count()

    def check(record, *arrays, unfused=False, typed=False):
        if (key := (case, next(turns))) not in EXPECTED:
            EXPECTED[key] = run("reference", record, *arrays, typed=typed)
        expected = EXPECTED[key]
        for fuse in (True, False)[: 1 + unfused]:
            for got, wanted in zip(run(device, record, *arrays, fuse=fuse, typed=typed), expected, strict=True):
                assert_same_bits(got, wanted)

    return check


def channels_last(x):
    return primitives.copy(x, inner=1)


def hard_numbers(rng, count):
    """Every pairing of the special numbers, then any bits at all, then ordinary numbers."""
    special = [grid.ravel() for grid in np.meshgrid(SPECIALS, SPECIALS, SPECIALS)]
    any_bits = rng.integers(0, 2**32, (3, count), np.uint32).view(np.float32)
    return np.concatenate([special, any_bits, 4 * rng.standard_normal((3, count), np.float32)], axis=1)


def test_scalar_operations(agrees):
    def everything(a, b, c):
        i, j = scalar.to_int(a * 1000), scalar.to_int(b)
        mixed = (i * j + scalar.multiply_high(i, j) - (i >> 3)) ^ (j << 7) | (i & 12345)
        arithmetic = [a + b, a - b, a * b, a / b, a * b + c, scalar.fma(a, b, c), scalar.sqrt(a), -a, abs(a), a + 0.0]
        choices = [scalar.maximum(a, b), scalar.minimum(a, b), scalar.maximum(a, 0.0), scalar.sign(a), scalar.flush(a)]
        tests = [a <= b, a.equals(b), ~(a < b), (i < j) | (i >= 5)]
        return [*arithmetic, *choices, *map(scalar.to_float, [*tests, mixed])]

    agrees(lambda *xs: primitives.map_many(everything, *xs), *hard_numbers(np.random.default_rng(0), 5001))


def test_fma_rounds_once(agrees):
    """Products that fall just beside a halfway point, where rounding through float64 goes wrong."""
    rng = np.random.default_rng(1)
    c = rng.integers(2**23, 2**24, 4000).astype(np.float32)
    tiny = (rng.integers(1, 200, 4000) * 2.0**-23).astype(np.float32)
    a, b = (1 + tiny) * rng.choice(np.float32([-0.5, 0.5]), 4000), 1 - tiny
    (exact,) = run("reference", lambda *xs: [primitives.map(scalar.fma, *xs)], a, b, c)
    assert_same_bits(exact, c)
    assert ((a.astype(np.float64) * b + c).astype(np.float32) != c).any()
    agrees(lambda *xs: [primitives.map(scalar.fma, *xs)], a, b, c)


def test_functions(agrees):
    def everything(a, b):
        return [functions.exp(a), functions.log(a), functions.tanh(a), functions.power(a, b), functions.power(a, 3)]

    agrees(lambda *xs: primitives.map_many(everything, *xs), *hard_numbers(np.random.default_rng(2), 8000)[:2])


def test_random(agrees):
    def record(key):
        return [random.random(lambda words: random.normal(words) + random.uniform(words[::-1]), (7, 3, 53), key, -5)]

    agrees(record, random.key_array(2**63 + 12345, 2**33), typed=True)


@pytest.mark.parametrize("seed", range(3))
def test_views_and_layouts(agrees, seed):
    rng = np.random.default_rng(seed)
    n, c, h, w = (int(extent) for extent in rng.integers(2, [4, 40, 9, 20]))

    def record(x, bias):
        y = primitives.map(lambda a, b: a * b, channels_last(x), bias.broadcast(x.shape, 1))
        z = primitives.map(lambda a, b: a - b, y, x)
        joined = primitives.concatenate([z, y.part(1, 1, c - 1), z, x], 1)
        padded = primitives.pad(joined.part(2, 1, h - 1), (0, 1, 2, 3), (n, 4 * c, h + 2, w + 5), -1.0)
        return [
            y,
            padded,
            primitives.reshape(joined, (n, joined.size // n)),
            primitives.merged(z.transpose(0, 3, 1, 2), 1, 2),
        ]

    agrees(record, awkward(rng, (n, c, h, w)), awkward(rng, (c,)), unfused=True)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((3, 19, 7, 9), (0, 2, 3)), ((2, 1001), (1,)), ((5, 70, 33), (1,)), ((4099,), (0,)), ((2, 0), (1,))],
)
def test_reductions(agrees, shape, axes):
    def record(x):
        pair = reduction.sums(lambda a: [a, a * a], x, axes=axes)
        return [*pair, primitives.map(scalar.sqrt, reduction.largest(x, axes))]

    agrees(record, awkward(np.random.default_rng(3), shape, share=0.0005))


@pytest.mark.parametrize(
    "sliding",
    [
        Sliding((3, 3), (2, 2), (1, 1), (1, 1)),
        Sliding((2, 1), (3, 1), (0, 0), (1, 1)),
        Sliding((6, 5), (1, 2), (2, 3), (1, 1)),
    ],
)
def test_windows(agrees, sliding):
    def record(x):
        x = channels_last(x)
        patches = windows.patches(x, sliding, sliding.count(x.shape[2:]), -np.inf)
        (best,) = windows.fold_taps(lambda best, a: [scalar.select(a > best, a, best)], [-np.inf], patches, axes=2)
        return [best, windows.sum_over_windows(lambda y, a: y * a, sliding, x.shape[2:], [best], [x])]

    agrees(record, awkward(np.random.default_rng(4), (2, 20, 9, 11), share=0.02))


def test_gather_and_scatter(agrees):
    rng = np.random.default_rng(5)
    indices = rng.choice(np.float32([0, 1, 1, 4, 6.5, -1, 7, 1e10, np.nan]), (3, 21, 1))

    def record(source, updates, where):
        return [primitives.gather(source, 1, where, -2.0), primitives.scatter_add(updates, 1, where, 7)]

    agrees(record, awkward(rng, (3, 7, 18)), awkward(rng, (3, 21, 18)), indices)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1, 1), (1, 700, 130), (67, 257, 21), (300, 32, 64)])
def test_matrix_products(agrees, rows, depth, columns):
    rng = np.random.default_rng(6)
    a, b = awkward(rng, (rows, depth), 0.001), awkward(rng, (depth, columns), 0.001)
    agrees(lambda a, b: [primitives.matmul(a, b)], a, b)
    agrees(lambda a, b: [primitives.matmul(a, b)], a * np.float32(1e-23), b * np.float32(1e-22))  # underflows to -0


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolutions(agrees, case, request):
    if request.node.callspec.params["agrees"] in ("generic", "opencl") and case not in QUICK_CONVOLUTIONS:
        skip_unless_slow(request)
    x, weights, dy, sliding, groups = convolution_case(case, lambda rng, shape: awkward(rng, shape, share=0.0003))

    def record(x, weights, dy):
        x, dy = channels_last(x), channels_last(dy)
        y = convolution.convolve(x, weights, sliding, groups)
        return [
            primitives.map(lambda a, b: scalar.maximum(a + b, 0.0), y, dy),
            convolution.input_gradient(dy, weights, sliding, x.shape[2:], groups),
            convolution.weight_gradient(x, dy, sliding, groups),
        ]

    agrees(record, x, weights, dy)
