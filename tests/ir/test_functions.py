"""exp, log, pow and tanh against float64. `test_primitives` holds every device to these same bits."""

import numpy as np
import pytest
from support import assert_same_bits

from isobrew.ir import functions, random, scalar
from isobrew.ir.evaluate import compute, evaluate

EDGES = np.float32([0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, 2**24 + 2, -(2**24) + 1, np.inf, -np.inf, np.nan])


def ulps(got, exact):
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        assert_same_bits(got[~finite], rounded[~finite])
        return (np.abs(got - exact)[finite] / np.spacing(np.abs(rounded[finite]))).max()


def spread(rng, low, high):
    any_bits = rng.integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    return np.concatenate([any_bits, rng.uniform(low, high, 100_000).astype(np.float32), EDGES])


@pytest.mark.parametrize(
    ("name", "low", "high"), [("exp", -104, 89), ("exp", -1, 1), ("log", 0.5, 2), ("log", 0, 1e-38), ("tanh", -3, 3)]
)
def test_within_two_ulp(name, low, high):
    x = spread(np.random.default_rng(0), low, high)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.float64))
    assert ulps(compute(getattr(functions, name), x), exact) <= 2


@pytest.mark.parametrize(("low", "high"), [(0, 10), (0.99, 1.01), (0, 1e30)])
def test_pow_within_four_ulp_over_its_whole_range(low, high):
    rng = np.random.default_rng(1)
    x = rng.uniform(low, high, 100_000).astype(np.float32)
    x = x[x != 1]
    y = (rng.uniform(-103, 88, x.size) / np.log(x.astype(np.float64))).astype(np.float32)
    assert ulps(compute(functions.power, x, y), np.power(x.astype(np.float64), y)) <= 4


def test_pow_has_the_special_cases_of_c99():
    x, y = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
    with np.errstate(all="ignore"):
        exact = np.power(x.astype(np.float64), y.astype(np.float64))
    got = compute(functions.power, x, y)
    assert ulps(got, exact) <= 4
    assert (np.signbit(got) == np.signbit(exact))[~np.isnan(exact)].all()


def test_a_small_whole_power_is_multiplication():
    x = np.float32([-0.631958, -2, 0, 7.3])
    assert_same_bits(compute(lambda a: functions.power(a, 2), x), x * x)
    assert_same_bits(compute(lambda a: functions.power(a, 3), x), x * x * x)


def test_tanh_keeps_the_sign_of_zero():
    zeros = np.float32([0, -0.0])
    assert_same_bits(compute(functions.tanh, zeros), zeros)


@pytest.mark.parametrize(
    ("word", "expected"),
    [(0, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"), (-1, "408f276d 41c83b0e a20bc7c6 6d5451fd")],
)
def test_philox_gives_its_published_answers(word, expected):
    given = scalar.load(0, "int")
    words = evaluate(random.philox([given] * 4, [given] * 2), lambda node: word)
    assert " ".join(f"{int(found.view(np.uint32)):08x}" for found in words) == expected
