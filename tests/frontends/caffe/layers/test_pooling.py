"""Pooling against a loop over its windows, at random geometries."""

import itertools
import math

import numpy as np
import pytest
from layer_support import Case, apply


def spans(n, kernel, stride, pad, any_pad, rounding):
    """Each window's pixels along an axis, and its length with padding but without overhang."""
    starts = [k * stride - pad for k in range(rounding((n + 2 * pad - kernel) / stride) + 1)]
    if any_pad and starts[-1] >= n:
        starts.pop()
    return [(range(max(s, 0), min(s + kernel, n)), min(s + kernel, n + pad) - s) for s in starts]


def geometries():
    rng = np.random.default_rng(0)
    for mode in ["CEIL", "FLOOR"] * 10:
        kernel = rng.integers(1, 7, 2)
        stride, pad, size = rng.integers(1, kernel + 1), rng.integers(0, kernel), rng.integers(kernel, 12)
        fields = zip(("kernel", "stride", "pad"), (kernel, stride, pad), strict=True)
        settings = " ".join(f"{name}_h: {h} {name}_w: {w}" for name, (h, w) in fields)
        rounding = getattr(math, mode.lower())
        rows, columns = (spans(*axis, any(pad), rounding) for axis in zip(size, kernel, stride, pad, strict=True))
        # Few distinct values, so that there are ties.
        yield f"{settings} round_mode: {mode}", rng.integers(-4, 0, size).astype(np.float32), rows, columns


@pytest.mark.parametrize(("settings", "x", "rows", "columns"), list(geometries()), ids=range(20))
def test_windows_give_their_first_maximum_and_their_average(settings, x, rows, columns):
    largest, mask, average = np.zeros((3, len(rows), len(columns)))
    wins, shares = np.zeros((2, *x.shape))
    for (i, (down, height)), (j, (across, width)) in itertools.product(enumerate(rows), enumerate(columns)):
        best = max(itertools.product(down, across), key=x.__getitem__)
        largest[i, j], mask[i, j] = x[best], best[0] * x.shape[1] + best[1]
        average[i, j] = x[np.ix_(down, across)].sum() / (height * width)
        wins[best] += 1
        shares[np.ix_(down, across)] += 1 / (height * width)

    for method, tops, dx in ("MAX", [largest, mask], wins), ("AVE", [average], shares):
        case = Case("Pooling", f"pooling_param {{ pool: {method} {settings} }}", [x[None, None]], len(tops))
        found = apply(case, "reference")
        for got, expected in zip([*found.tops, *found.bottom_diffs], [*tops, dx], strict=True):
            np.testing.assert_allclose(got[0, 0], expected, rtol=1e-6)


def test_stochastic_pooling_tests_with_the_expected_value():
    x = np.array([[[[1.0, 3, 0, 0]]]])
    settings = "pooling_param { pool: STOCHASTIC kernel_h: 1 kernel_w: 2 stride: 2 round_mode: FLOOR }"
    assert apply(Case("Pooling", settings, [x], phase="TEST")).tops[0].ravel().tolist() == [2.5, 0]
