"""The circular and hyperbolic functions, against NumPy's in a wider type."""

import numpy as np
import pytest

from isobrew.ir.evaluate import evaluate
from isobrew.ir.scalar import load
from isobrew.ir.types import KINDS
from isobrew.nn import circular, hyperbolic

NAMES = "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "expm1", "log1p"
NEAREST_TO_A_QUARTER_TURN = 16367173 * 2.0**72, 6381956970095103 * 2.0**797  # of all floats, and of all doubles


def arguments(dtype, count):
    rng = np.random.default_rng(0)
    anything = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    spans = [rng.uniform(-end, end, count) for end in (1, 4, 100, 720)]
    near_one = 1 + rng.normal(size=count) * 2.0 ** rng.uniform(-55, 0, count)
    special = [0, 1, np.inf, np.nan, np.finfo(dtype).max, np.finfo(dtype).tiny / 4, *NEAREST_TO_A_QUARTER_TURN]
    others = [*spans, near_one, 2 ** rng.uniform(-60, 40, count), np.arange(count) * np.pi / 2, np.array(special)]
    x = np.concatenate([anything, *(each.astype(dtype) for each in others)])
    return np.concatenate([x, -x])


@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_within_an_ulp(name, dtype, pytestconfig):
    function = getattr(circular, name, None) or getattr(hyperbolic, name)
    wide = np.dtype(np.longdouble if dtype == np.float64 else np.float64)
    if np.finfo(wide).nmant <= np.finfo(dtype).nmant:
        pytest.skip("there is no wider type here")
    with np.errstate(all="ignore"):
        x = arguments(dtype, 20000 if pytestconfig.getoption("thorough") else 500)
        exact = getattr(np, "arc" + name[1:] if name[0] == "a" else name)(x.astype(wide))
        rounded = exact.astype(dtype)
        (y,) = evaluate((function(load(0, KINDS[dtype])),), lambda _: x)
        finite = np.isfinite(rounded)
        assert (abs(y - exact) / np.spacing(abs(rounded)))[finite].max() < 1
    np.testing.assert_array_equal(y[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(y[finite]), np.signbit(rounded[finite]))
