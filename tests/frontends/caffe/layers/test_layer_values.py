"""What each layer computes, against its formula in float64 NumPy."""

import numpy as np
import pytest
from layer_support import Case, apply, build, positive, run_pass

X, Y, Z = np.random.default_rng(0).standard_normal((3, 2, 4, 5, 6), np.float32).astype(np.float64)
P = positive(*X.shape).astype(np.float64)
A, B = np.array([[1.5, -2, 0.25, 3], [0.5, 1, -1, 2]])


def per_channel(numbers):
    return numbers[:, None, None]


def lrn(x, size, alpha, beta, k, axes):
    padded = np.pad(x * x, [(size // 2,) * 2 if axis in axes else (0, 0) for axis in range(4)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, [size] * len(axes), axes)
    return x / (k + alpha * windows.mean(tuple(range(4, windows.ndim)))) ** beta


def standardized(x):
    return (x - x.mean((0, 2, 3), keepdims=True)) / np.sqrt(x.var((0, 2, 3), keepdims=True) + 1e-5)


# The type, its settings, its bottoms, its parameters and the first top.
TABLE = [
    ("ReLU", "", [X], [], np.maximum(X, 0)),
    ("ReLU", "relu_param { negative_slope: 0.1 }", [X], [], np.maximum(X, 0.1 * X)),
    ("PReLU", "", [X], [], np.maximum(X, 0.25 * X)),
    ("PReLU", "", [X], [A], np.where(X > 0, X, X * per_channel(A))),
    ("ELU", "elu_param { alpha: 2 }", [X], [], np.where(X > 0, X, 2 * np.expm1(X))),
    ("Clip", "clip_param { min: -0.5 max: 1 }", [X], [], X.clip(-0.5, 1)),
    ("Threshold", "threshold_param { threshold: 0.5 }", [X], [], X > 0.5),
    ("AbsVal", "", [X], [], abs(X)),
    ("Sigmoid", "", [64 * X], [], 1 / (1 + np.exp(-64 * X))),
    ("Swish", "swish_param { beta: 1.5 }", [X], [], X / (1 + np.exp(-1.5 * X))),
    ("TanH", "", [X], [], np.tanh(X)),
    ("BNLL", "", [64 * X], [], np.logaddexp(0, 64 * X)),
    ("Exp", "exp_param { base: 3 scale: 0.5 shift: 1 }", [X], [], 3 ** (1 + 0.5 * X)),
    ("Log", "log_param { base: 10 scale: 2 shift: 1 }", [P], [], np.log10(1 + 2 * P)),
    ("Power", "power_param { power: 1.5 scale: 2 shift: 1 }", [P], [], (1 + 2 * P) ** 1.5),
    ("Softmax", "", [X], [], np.exp(X) / np.exp(X).sum(1, keepdims=True)),
    ("Softmax", "", [np.array([[1e4, 1e4, -1e4]])], [], [[0.5, 0.5, 0]]),
    ("Scale", "scale_param { bias_term: true }", [X], [A, B], X * per_channel(A) + per_channel(B)),
    ("Scale", "scale_param { axis: 0 }", [X, Y[:, :, 0, 0]], [], X * Y[:, :, :1, :1]),
    ("Bias", "bias_param { axis: 2 num_axes: -1 }", [X], [Y[0, 0]], X + Y[0, 0]),
    ("Eltwise", "eltwise_param { coeff: [1, -0.5, 2] }", [X, Y, Z], [], X - 0.5 * Y + 2 * Z),
    ("Eltwise", "eltwise_param { operation: PROD }", [X, Y, Z], [], X * Y * Z),
    ("Eltwise", "eltwise_param { operation: MAX }", [X, Y, Z], [], np.max([X, Y, Z], 0)),
    ("Axpy", "", [X[:, :, 0, 0], Y, Z], [], X[:, :, :1, :1] * Y + Z),
    ("BatchNorm", "", [X], [], standardized(X)),
    (
        "BatchNorm",
        "batch_norm_param { use_global_stats: true }",
        [X],
        [2 * A, 2 * B * B, [2]],
        (X - per_channel(A)) / np.sqrt(per_channel(B * B) + 1e-5),
    ),
    ("LRN", "lrn_param { k: 2 }", [X], [], lrn(X, 5, 1, 0.75, 2, [1])),
    ("LRN", "lrn_param { local_size: 31 alpha: 9 beta: 0.6 }", [X], [], lrn(X, 31, 9, 0.6, 1, [1])),
    ("LRN", "lrn_param { beta: 0.5 k: 7 norm_region: WITHIN_CHANNEL }", [X], [], lrn(X, 5, 1, 0.5, 1, [2, 3])),
    ("Normalize", "", [X], [], X / np.sqrt((X * X).sum((1, 2, 3), keepdims=True))),
    (
        "Normalize",
        "norm_param { across_spatial: false channel_shared: false }",
        [X],
        [A],
        per_channel(A) * X / np.linalg.norm(X, axis=1, keepdims=True),
    ),
    ("Flatten", "flatten_param { end_axis: -2 }", [X], [], X.reshape(2, 20, 6)),
    ("Reshape", "reshape_param { axis: 1 num_axes: 2 shape { dim: [0, 1, -1] } }", [X], [], X[:, :, None]),
    ("Permute", "permute_param { order: [0, 2, 3] }", [X], [], X.transpose(0, 2, 3, 1)),
    ("Concat", "", [X, Y[:, :1]], [], np.concatenate([X, Y[:, :1]], 1)),
    ("Tile", "tile_param { axis: 2 tiles: 3 }", [X], [], np.tile(X, (3, 1))),
    ("Crop", "crop_param { offset: [1, 2] }", [X, Y[:1, :1, :3, :3]], [], X[:, :, 1:4, 2:5]),
    ("CropCenter", "crop_center_param { crop_size: [0, 0, 1, 2] }", [X], [], X[:, :, 1:-1, 2:-2]),
    ("Upsample", "upsample_param { scale: 3 }", [X], [], X.repeat(3, 2).repeat(3, 3)),
    ("Parameter", "parameter_param { shape { dim: 4 } }", [], [A], A),
]


@pytest.mark.parametrize(("kind", "settings", "bottoms", "params", "expected"), TABLE, ids=[row[0] for row in TABLE])
def test_a_layer_computes_its_formula(kind, settings, bottoms, params, expected):
    (top,) = run_pass(build(Case(kind, settings, bottoms), "reference"), bottoms, params).tops
    assert top.shape == np.shape(expected)
    np.testing.assert_allclose(top, expected, rtol=2e-6, atol=5e-7)


def test_slice_cuts_at_its_points_or_evenly():
    for settings, cuts in ("slice_param { axis: 3 slice_point: [1, 4] }", [1, 4]), ("slice_param { axis: -1 }", 3):
        tops = apply(Case("Slice", settings, [X], tops=3)).tops
        for top, expected in zip(tops, np.split(X, cuts, 3), strict=True):
            np.testing.assert_array_equal(top, expected)


def test_a_tie_in_eltwise_max_gives_the_gradient_to_one_bottom():
    found = apply(Case("Eltwise", "eltwise_param { operation: MAX }", [np.ones(1)] * 3))
    assert np.concatenate(found.bottom_diffs).tolist() == [0, 1, 0]


def test_batch_norm_adds_to_its_decaying_sums():
    case = Case("BatchNorm", "batch_norm_param { moving_average_fraction: 0.5 }", [X])
    means, variances, weight = apply(case, params=[A, B * B, [3]]).params
    np.testing.assert_allclose(means, 0.5 * A + X.mean((0, 2, 3)), rtol=1e-6)
    np.testing.assert_allclose(variances, 0.5 * B * B + X.var((0, 2, 3), ddof=1), rtol=1e-6)
    assert weight == 2.5


def test_batch_norm_finds_a_small_variance_beside_a_large_mean_or_an_outlier():
    x = np.random.default_rng(0).standard_normal((8, 2, 40, 40), np.float32)
    x[:, 0] += 1e4
    x[0, 1, 0, 0] = 1e3
    _, variances, _ = apply(Case("BatchNorm", "", [x])).params
    np.testing.assert_allclose(variances, x.astype(np.float64).var((0, 2, 3), ddof=1), rtol=1e-5)
