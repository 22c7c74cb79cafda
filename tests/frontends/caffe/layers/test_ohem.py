import numpy as np
import pytest
from layer_support import Case, apply, build, check_gradients

from isobrew import ModelError

RNG = np.random.default_rng(0)
X, TARGET = RNG.standard_normal((2, 3, 4, 2, 5), np.float32)


def test_softmax_loss_gives_each_labels_share_and_only_its_sum_has_a_gradient():
    labels = RNG.integers(-1, 4, (3, 2, 5))
    case = Case("SoftmaxWithLossOHEM", "loss_param { ignore_label: -1 }", (X, labels), 3)
    found, plain = apply(case, "reference"), apply(case._replace(type="SoftmaxWithLoss", tops=1), "reference")
    p = np.exp(X) / np.exp(X).sum(1, keepdims=True)
    each = -np.log(np.take_along_axis(p, labels[:, None], 1))[:, 0] * (labels >= 0)
    for got, expected in zip(found.tops, [each.sum() / (labels >= 0).sum(), p, each], strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5)
    np.testing.assert_array_equal(found.bottom_diffs[0], plain.bottom_diffs[0])


@pytest.mark.parametrize(
    ("settings", "count"),
    [("ignore_label: 0", 30), ("normalize: false", 3), ("normalization: PRE_FIXED pre_fixed_normalizer: 7", 7)],
)
def test_smooth_l1_loss(settings, count):
    weights = RNG.integers(3, size=X.shape).astype(np.float32)
    found = apply(Case("SmoothL1LossOHEM", f"loss_param {{ {settings} }}", (X, TARGET, weights), 2), "reference")
    d = weights * (X - TARGET)
    each = np.where(abs(d) < 1, d * d / 2, abs(d) - 0.5).sum(1, keepdims=True)
    slope = d.clip(-1, 1) / count
    for got, expected in zip(
        [*found.tops, *found.bottom_diffs], [each.sum() / count, each, slope, -slope, 0], strict=True
    ):
        np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_smooth_l1_gradient_without_weights():
    check_gradients(Case("SmoothL1LossOHEM", "", ((5, 4), (5, 4))))


def annotator(*bottoms, settings="roi_per_img: 9 ignore_label: -2"):
    return Case("BoxAnnotatorOHEM", f"box_annotator_ohem_param {{ {settings} }}", bottoms, 2)


@pytest.mark.parametrize("size", [(), (2, 3)])
def test_each_image_keeps_its_hardest_regions(size):
    regions, losses, labels, weights = (
        RNG.integers(n, size=(70, c, *size)) for n, c in [(3, 5), (9, 1), (5, 1), (9, 8)]
    )
    losses = losses.astype(np.float32)
    losses.flat[-1] = np.nan
    order, kept = np.argsort(-np.nan_to_num(losses, nan=99).ravel(), kind="stable"), np.zeros(losses.shape, bool)
    for image in range(3):
        kept.flat[order[regions[:, 0].ravel()[order] == image][:9]] = True
    tops = apply(annotator(regions, losses, labels, weights), "reference").tops
    for got, expected in zip(tops, [np.where(kept, labels, -2), weights * kept], strict=True):
        np.testing.assert_array_equal(got, expected.reshape(70, -1, *size or (1, 1)))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (annotator((6, 5), (6,), (6,), (6, 4), settings=""), "roi_per_img"),
        (annotator((6, 4), (6,), (6,), (6, 4)), "must have 5, 1, 1"),
        (annotator((6, 5), (6,), (7,), (6, 4)), "must have 5, 1, 1"),
        (Case("SmoothL1LossOHEM", "", ((6, 4), (6, 4), (6, 1))), "bottoms differ"),
    ],
)
def test_refusals(case, message):
    with pytest.raises(ModelError, match=message):
        build(case, "reference")
