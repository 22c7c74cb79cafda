"""What a plugin computes with: each operation against NumPy, with its derived gradient, and the same bits."""

from types import SimpleNamespace

import numpy as np
import pytest
from layer_support import Case, apply, build, check_bits, check_gradients, run_pass
from numpy.lib.stride_tricks import sliding_window_view
from plugin_support import define, own_types  # noqa: F401
from support import assert_same_bits

from isobrew import ModelError, extend

X = (2, 3, 7, 8)
PICKS = np.array([[2, 0, 2, 1], [1, 1, 0, 2]])


def windows(x, kernel, stride=1, dilation=1):
    rank = len(kernel)
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    found = sliding_window_view(x, (np.array(kernel) - 1) * dilation + 1, range(x.ndim - rank, x.ndim))
    return found[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]


def pad(x, widths, value=0):
    return np.pad(x, [(0, 0)] * (x.ndim - len(widths)) + widths, constant_values=value)


def convolve(x, w, stride, padding, dilation, groups):
    taps = windows(pad(x, [(padding, padding)] * 2), w.shape[2:], stride, dilation)
    pairs = zip(np.split(taps, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ncyxij,fcij->nfyx", *pair) for pair in pairs], 1)


def deconvolve(x, w, stride, padding):
    spread = np.zeros((*x.shape[:2], *((n - 1) * stride + 1 for n in x.shape[2:])))
    spread[..., ::stride, ::stride] = x
    return convolve(spread, w.transpose(1, 0, 2, 3)[..., ::-1, ::-1], 1, w.shape[2] - 1 - padding, 1, 1)


SHARED = "exp", "log", "sqrt", "tanh", "floor", "arange", "concatenate", "take_along_axis"
NUMPY = SimpleNamespace(select=np.where, windows=windows, pad=pad, convolve=convolve, deconvolve=deconvolve)
vars(NUMPY).update({name: getattr(np, name) for name in SHARED})
FORMULAS = {
    "maps": (
        lambda m, x, s: m.select((x > 0) & ~(s > 1), m.tanh(x * s), 2 - abs(x) / m.exp(s)) * (x < 1),
        X,
        (3, 1, 1),
    ),
    "constants": (lambda m, x: np.arange(7.0)[:, None] * x + m.arange(x.shape[3]) / x.shape[2] - m.floor(x), X),
    "sums": (lambda m, x: x / m.sqrt((x * x).sum(1, keepdims=True) + 1) - x.mean((-1, 2))[..., None, None], X),
    "largest": (lambda m, x: m.log(m.exp(x - x.max(1, keepdims=True)).sum(1)) * x.max(1), X),
    "loss": (lambda m, x, y: ((x - y) * (x - y)).sum() / x.shape[0], X, X),
    "views": (
        lambda m, x: (x[:, 1, None, ::-2, 1:-2] * x[:, -1:, 6:0:-1, :5][:, :, 2:]).transpose(0, 3, 1, 2).reshape(-1, 4),
        X,
    ),
    "identity": (lambda m, x, unused: x, X, (2,)),
    "joins": (lambda m, x, y: m.concatenate([m.pad(x, [(1, 0), (0, 2)], 0.5)[..., :7, 2:], y * x, x], 1), X, X),
    "windows": (lambda m, x: m.windows(x, (3, 2), (2, 3)).max((4, 5)), X),
    "dilated": (lambda m, x, w: (m.windows(x, (3, 3), (2, 1), (3, 2)) * w).sum((4, 5)), X, (1, 4, 3, 3)),
    "sparse": (lambda m, x: m.windows(m.windows(x, (2,), 4, 2), (2, 1), (3, 1)), (2, 23)),
    "squared": (lambda m, x: m.exp(m.windows(x, (2, 3), 1, (2, 1))).sum((-1, -2)), X),
    "products": (lambda m, x, w: (x @ w) @ (x @ w).transpose(0, 1, 3, 2)[:, :1], X, (8, 5)),
    "picks": (lambda m, x: m.take_along_axis(x, PICKS[..., None], 1), (2, 3, 5)),
    "convolution": (lambda m, x, w: m.convolve(x * x, m.tanh(w), 2, 2, (1, 2), 2), (2, 4, 7, 8), (6, 2, 3, 2)),
    "deconvolution": (lambda m, x, w: m.deconvolve(x, w, 2, 1), X, (3, 2, 3, 3)),
}


def case_of(formula, *bottoms):
    define(bottoms=len(bottoms), forward=lambda self, *inputs: formula(extend, *inputs))
    return Case("Own", "", bottoms)


def drawn(*shapes):
    return [np.random.default_rng(k).standard_normal(shape, np.float32) for k, shape in enumerate(shapes)]


@pytest.mark.parametrize("name", FORMULAS)
def test_values_and_derived_gradients(name):
    formula, *shapes = FORMULAS[name]
    case, arrays = case_of(formula, *shapes), drawn(*shapes)
    (found,) = run_pass(build(case, "reference"), arrays).tops
    expected = formula(NUMPY, *arrays)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    check_gradients(case, directions=1)


@pytest.mark.parametrize("name", ["views", "windows", "picks"])
def test_the_same_bits(name, device):
    check_bits(case_of(*FORMULAS[name]), device)


def test_other_sizes_share_a_program_and_keep_their_bits():
    traced = []

    def formula(m, x):
        traced.append(x.shape)
        y = m.windows(m.pad(x, [(1, 1)] * 2)[..., 1:-1, :], (3, 3), 2).mean((4, 5))
        return y * m.arange(y.shape[3]) / x.shape[2]

    net, counts = build(case_of(formula, X)), []
    for shape in X, (3, 3, 9, 10), (4, 3, 13, 12), (5, 3, 11, 16):
        before = len(traced)
        got = run_pass(net, drawn(shape), (), lambda tops: tops)
        counts.append(len(traced) - before)
        expected = run_pass(build(Case("Own", "", [shape]), "reference"), drawn(shape), (), lambda tops: tops)
        assert_same_bits(got.tops[0], expected.tops[0])
        assert_same_bits(got.bottom_diffs[0], expected.bottom_diffs[0])
    assert counts[-1] == 0


def test_worked_gradients():
    def gradient(formula, *values):
        return apply(case_of(formula, np.array(values)), "reference").bottom_diffs[0].tolist()

    assert gradient(lambda m, x: m.select(x > 20, x, m.log(1 + m.exp(x))), 200.0, 0) == [1, 0.5]
    assert gradient(lambda m, x: x.max(), 3.0, 1, 3) == [0.5, 0, 0.5]
    assert gradient(lambda m, x: x * m.stop_gradient(x), 3.0) == [3]
    assert gradient(lambda m, x: m.take_along_axis(x, np.array([1, -1, 2, 1.9]), 0), 5.0, 6) == [0, 2]


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (lambda m, x: x + x[0, 0, 0, :3], r"shapes \(2, 3, 7, 8\) and \(3,\) do not broadcast"),
        (lambda m, x: x.sum(4), "axis 4 is out of range"),
        (lambda m, x: x.sum((1, -3)), "named twice"),
        (lambda m, x: x.transpose(1, 0), "each axis"),
        (lambda m, x: x.reshape(5, -1), "has 336 elements"),
        (lambda m, x: x[2], "out of range"),
        (lambda m, x: x[:, 2:1], "leaves nothing"),
        (lambda m, x: x[0, 0, 0, 0, 0], "does not fit"),
        (lambda m, x: x @ x, "cannot multiply"),
        (lambda m, x: m.windows(x, (8, 8)), "does not fit"),
        (lambda m, x: m.windows(x, (2, 2), 0), "stride must be at least 1"),
        (lambda m, x: m.pad(x, [(1, -1)]), "cannot pad"),
        (lambda m, x: m.convolve(x, np.ones((4, 2, 1, 1))), "do not fit"),
        (lambda m, x: m.concatenate([x, x[:, :, 1:]], 1), "differ outside"),
        (lambda m, x: m.take_along_axis(x, x[:, :, 1:], 1), "does not fit"),
    ],
)
def test_a_wrong_shape_names_the_layer_and_the_plugins_line(formula, cause):
    with pytest.raises(ModelError, match=rf'"subject": .*{cause}.*\(at .*test_plugin_tensors.py:\d+\)'):
        build(case_of(formula, X))


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (lambda m, x: x if x > 0 else -x, "select"),
        (lambda m, x: x == 0, "equals"),
        (lambda m, x: np.where(x > 0, 1, 0), "instead of NumPy's"),
        (lambda m, x: x[x > 0], "take_along_axis"),
        (lambda m, x: x.reshape(2, 336 / 2), "whole numbers"),
        (lambda m, x: x * [1, 2], "but got a list"),
        (lambda m, x: m.windows(x, 3), r"such as \(3, 3\)"),
    ],
)
def test_a_habit_from_numpy_is_told_what_to_use(formula, cause):
    with pytest.raises(TypeError, match=f'(?s){cause}.*"subject".*module mine'):
        build(case_of(formula, X))
