"""Random layers and fillers draw from the right distributions. The seeds are fixed, and bounds are 4 or 5 sigma."""

import math

import numpy as np
import pytest
from layer_support import Case, apply, build
from support import assert_same_bits

ONES = np.ones((100, 1000), np.float32)
OUTPUTS, CHANNELS, TAPS = 200, 50, 9


def assert_share(events, probability):
    assert abs(events.mean() - probability) <= 4 * math.sqrt(probability * (1 - probability) / events.size)


def assert_distributed(numbers, cumulative):
    """Kolmogorov and Smirnov's test."""
    ranks = np.arange(numbers.size) / numbers.size
    assert abs(cumulative(np.sort(numbers.ravel())) - ranks).max() < 2.3 / math.sqrt(numbers.size)


def uniform(low, high):
    return lambda x: (x - low) / (high - low)


def normal(mean, deviation):
    return np.vectorize(lambda x: (1 + math.erf((x - mean) / deviation / math.sqrt(2))) / 2)


@pytest.mark.parametrize("ratio", [0.1, 0.5, 0.9])
def test_dropout_drops_its_ratio_independently_and_keeps_the_mean(ratio):
    found = apply(Case("Dropout", f"dropout_param {{ dropout_ratio: {ratio} }}", [ONES]))
    dropped = found.tops[0] == 0
    assert_share(dropped, ratio)
    assert_share(dropped[:, ::2] & dropped[:, 1::2], ratio**2)
    assert_share(dropped[::2] & dropped[1::2], ratio**2)
    np.testing.assert_allclose(found.tops[0][~dropped], 1 / (1 - ratio), rtol=1e-6)
    assert_same_bits(found.bottom_diffs[0], found.tops[0])


def test_dropout_draws_afresh_for_each_pass_and_seed():
    def masks(seed):
        net = build(Case("Dropout", "", [ONES]), seed=seed)
        net.blobs["x0"].data[...] = 1
        for _ in range(2):
            net.forward()
            yield net.blobs["y0"].data == 0

    (first, second), (again, _), (other, _) = masks(1), masks(1), masks(2)
    assert np.array_equal(first, again)
    assert_share(first == second, 0.5)
    assert_share(first == other, 0.5)


def test_stochastic_pooling_picks_in_proportion_and_routes_the_gradient_there():
    x = np.tile(np.array([[0.0, 1], [2, 5]]), (20, 10, 10, 10))
    found = apply(Case("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 }", [x]))
    for value in 0, 1, 2, 5:
        assert_share(found.tops[0] == value, value / 8)
    np.testing.assert_array_equal(found.bottom_diffs[0], x == found.tops[0].repeat(2, 2).repeat(2, 3))


def filled(filler, device="cpu", kernel=3):
    settings = f"convolution_param {{ num_output: {OUTPUTS} kernel_size: {kernel} weight_filler {{ {filler} }} }}"
    return build(Case("Convolution", settings, [(1, CHANNELS, 6, 6)]), device).steps[-1].layer.blobs[0].data


FANS = {"FAN_IN": CHANNELS * TAPS, "FAN_OUT": OUTPUTS * TAPS, "AVERAGE": (CHANNELS + OUTPUTS) * TAPS / 2}
DISTRIBUTIONS = {
    'type: "uniform" min: -1 max: 3': uniform(-1, 3),
    'type: "gaussian" mean: 2 std: 0.5': normal(2, 0.5),
    **{f'type: "xavier" variance_norm: {k}': uniform(-math.sqrt(3 / n), math.sqrt(3 / n)) for k, n in FANS.items()},
    **{f'type: "msra" variance_norm: {k}': normal(0, math.sqrt(2 / n)) for k, n in FANS.items()},
}


@pytest.mark.parametrize("filler", DISTRIBUTIONS)
def test_a_filler_has_its_distribution(filler):
    assert_distributed(filled(filler), DISTRIBUTIONS[filler])


def test_a_sparse_gaussian_leaves_that_many_weights_to_each_input():
    weights = filled('type: "gaussian" sparse: 20')
    assert_share(weights != 0, 20 / OUTPUTS)
    assert_distributed(weights[weights != 0], normal(0, 1))


def test_positive_unitball_rows_sum_to_one():
    weights = filled('type: "positive_unitball"')
    assert weights.min() > 0
    np.testing.assert_allclose(weights.sum((1, 2, 3)), 1, rtol=1e-5)
    assert_distributed(weights / weights.max((1, 2, 3), keepdims=True), uniform(0, 1))


@pytest.mark.parametrize("tent", [[0.5, 1, 0.5], [0.25, 0.75, 0.75, 0.25], np.array([1, 3, 5, 5, 3, 1]) / 6])
def test_the_bilinear_filler_is_centred(tent):
    np.testing.assert_allclose(filled('type: "bilinear"', kernel=len(tent))[7, 3], np.outer(tent, tent), rtol=1e-6)


@pytest.mark.parametrize("filler", ['type: "xavier"', 'type: "gaussian" sparse: 20'])
def test_fillers_have_the_references_bits(filler, device):
    assert_same_bits(filled(filler, device, kernel=1), filled(filler, "reference", kernel=1))
