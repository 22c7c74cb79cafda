"""Casts, integers, float16 and float64 at their edges, on every device. Each case is one kernel."""

import math
import operator

import numpy as np
import pytest
import typed_values as exact
from support import open_or_skip, run
from typed_values import INTEGERS, TYPES, assert_identical, edges, pairs

from isobrew.devices.cpu.device import CpuDevice
from isobrew.devices.cpu.isa import choose
from isobrew.ir import functions, integers, primitives
from isobrew.ir.casts import cast, converted
from isobrew.ir.remainders import real_remainder
from isobrew.ir.scalar import sqrt, to_float
from isobrew.ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64


@pytest.fixture(params=["reference", "cpu", "generic", "opencl", "cuda"])
def target(request):
    return CpuDevice(choose("generic"), 1) if request.param == "generic" else open_or_skip(request.param)


def mapped(device, function, *arrays, dtype=None):
    return run(device, lambda *tensors: primitives.map_many(function, *tensors, dtype=dtype), *arrays, typed=True)


@pytest.mark.parametrize("new", TYPES, ids=str)
def test_casts(target, new):
    arrays = [np.resize(edges(old), max(edges(each).size for each in TYPES)) for old in TYPES]
    found = mapped(target, lambda *xs: [cast(*pair, new) for pair in zip(xs, TYPES, strict=True)], *arrays, dtype=new)
    for got, array in zip(found, arrays, strict=True):
        assert_identical(got, exact.cast(array, new), f"from {array.dtype}")


def test_every_float16_and_every_tie_between_two(target):
    halves = np.arange(2**16, dtype=np.uint16).view(FLOAT16)
    with np.errstate(all="ignore"):
        floats = halves.astype(FLOAT32)
        ties = (floats + np.roll(floats, 1)) / 2
        near = np.concatenate([floats, ties, *(np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf))])
        expected = floats, near.astype(FLOAT16)
    found = run(target, lambda h, x: [converted(h, FLOAT32), converted(x, FLOAT16)], halves, near, typed=True)
    for pair in zip(found, expected, strict=True):
        assert_identical(*pair)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers(target, dtype):
    def results(a, b):
        return {
            operator.add: a + b,
            operator.mul: a * b,
            operator.lt: cast(integers.in_order(a, dtype) < integers.in_order(b, dtype), BOOL, dtype),
            exact.quotient: integers.quotient(a, b, dtype),
            exact.fmod: integers.remainder(a, b, dtype, floors=False),
            exact.mod: integers.remainder(a, b, dtype, floors=True),
            exact.left_shift: integers.shifted(a, b, dtype, left=True),
            exact.right_shift: integers.shifted(a, b, dtype, left=False),
            exact.power: integers.integer_power(a, b, dtype),
        }

    traced, given = {}, pairs(dtype)
    found = mapped(target, lambda a, b: traced.update(results(a, b)) or list(traced.values()), *given, dtype=dtype)
    for function, got in zip(traced, found, strict=True):
        assert_identical(got, exact.each(function, dtype, *given), function.__name__)


def doubles(rng, low, high):
    any_bits = rng.integers(0, 2**64, 5000, np.uint64).view(FLOAT64)
    return np.concatenate([any_bits, rng.uniform(low, high, 5000), rng.uniform(-2, 2, 5000), edges(FLOAT64)])


def test_float64_operations_are_exact(target):
    def results(a, b):
        rounded = [function(a) for function in (functions.floor, functions.ceil, functions.nearest)]
        return [a * b + a, a / b, sqrt(a), real_remainder(a, b, False), real_remainder(a, b, True), *rounded]

    rng = np.random.default_rng(0)
    a, b = (np.append(doubles(rng, -1e6, 1e6), grid) for grid in pairs(FLOAT64))
    with np.errstate(all="ignore"):
        expected = a * b + a, a / b, np.sqrt(a), np.fmod(a, b), np.mod(a, b), np.floor(a), np.ceil(a), np.rint(a)
    for got, wanted in zip(mapped(target, results, a, b), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_float64_functions_are_within_four_ulp_and_have_the_references_bits(target):
    def results(wide, small, base, exponent):
        unary = functions.exp(wide), functions.log(wide), functions.tanh(small), functions.erf(small)
        return [*unary, functions.power(base, exponent)]

    rng = np.random.default_rng(1)
    with np.errstate(all="ignore"):
        base = abs(doubles(rng, 0.7, 1.42))
        exponent = rng.uniform(-745, 709, base.size) / np.log(base)
        base, exponent = map(np.append, (base, exponent), pairs(FLOAT64))
        wide, small = (np.resize(doubles(rng, -end, end), base.size) for end in (750, 7))
        expected = np.exp(wide), np.log(wide), np.tanh(small), np.vectorize(math.erf)(small), base**exponent
    found, defined = (mapped(device, results, wide, small, base, exponent) for device in (target, "reference"))
    for got, same, wanted in zip(found, defined, expected, strict=True):
        assert_identical(got, same)
        finite = np.isfinite(wanted)
        assert_identical(got[~finite], wanted[~finite])
        assert (abs(got[finite] - wanted[finite]) / np.spacing(abs(wanted[finite]))).max() <= 4


def test_a_fill_wraps_around_to_fit_a_narrow_integer(target):
    def record(x):
        return [primitives.map(to_float, primitives.pad(x, (1,), (2,), -2))]

    assert run(target, record, np.array([7], np.uint16), typed=True)[0].tolist() == [65534, 7]
