"""SegAccuracy, HED's loss, label smoothing, and the forks' ways of normalizing a batch."""

import layer_support
import numpy as np
import pytest
from layer_support import Case, apply, build, check_bits, check_gradients, run_pass

from isobrew.errors import InputError, ModelError

RNG = np.random.default_rng(0)
SCORES = RNG.integers(0, 3, (2, 4, 9, 10)).astype(np.float32)  # with many ties
LABELS = RNG.choice([0, 1, 2, 7, 255], (2, 1, 9, 10))
IGNORING = "seg_accuracy_param { ignore_label: [7, 255] reset: false }"
X = RNG.standard_normal((3, 1, 4, 5), np.float32)
EDGES = np.concatenate([RNG.choice([0, 0, 0, 1, 2], (2, 1, 4, 5)), np.zeros((1, 1, 4, 5), int)])
SMOOTHED = Case("SoftmaxWithLoss", "loss_param { label_smoothing: 0.2 ignore_label: 7 }", (SCORES, LABELS % 255))
GROUPED = Case("BatchNorm", "batch_norm_param { stats_batch_size: 2 use_weight_bias: true }", ((6, 3, 2, 5),))


@pytest.fixture
def fork(monkeypatch):
    """Starts every net with that fork's line."""
    net_from = layer_support.net_from
    return lambda name: monkeypatch.setattr(
        layer_support, "net_from", lambda text, *rest: net_from(f"# fork: {name}\n{text}", *rest)
    )


def scored(scores, labels):
    best, kept = 3 - scores[:, ::-1].argmax(1), labels[:, 0] < 4
    confusion = np.zeros((4, 4))
    np.add.at(confusion, (labels[:, 0][kept], best[kept]), 1)
    hits, rows = confusion.diagonal(), confusion.sum(1)
    unions = rows + confusion.sum(0) - hits
    overlaps = [hit / union if union else 1 for hit, union in zip(hits, unions, strict=True)]
    return hits.sum() / rows.sum(), np.mean(hits[rows > 0] / rows[rows > 0]), np.mean(overlaps)


def test_seg_accuracy_runs_on_over_passes():
    net, other = build(Case("SegAccuracy", IGNORING, (SCORES, LABELS))), -SCORES
    np.testing.assert_allclose(run_pass(net, (SCORES, LABELS)).tops[0], [[[scored(SCORES, LABELS)]]], 1e-6)
    net.blobs["x0"].storage.write(other)
    net.forward()
    both = scored(np.concatenate([SCORES, other]), np.concatenate([LABELS] * 2))
    np.testing.assert_allclose(net.blobs["y0"].data.ravel(), both, 1e-6)


def test_running_counts_stay_exact_past_a_floats_range():
    scores, labels = np.float32([[[[1]], [[0]]]]), np.zeros((1, 1, 1, 1))
    net = build(Case("SegAccuracy", IGNORING, (scores, labels)))
    run_pass(net, (scores, labels))
    states = {name: state.now for (_, name, _), state in net.carried.items()}
    states["hits_high"].write(np.float32([4096, 0]))
    states["hits_low"].write(np.float32([2**20 - 1, 0]))
    net.forward()
    net.forward()
    assert (states["hits_high"].copy((2,))[0], states["hits_low"].copy((2,))[0]) == (4097, 1)


def test_counts_run_on_while_the_size_changes():
    net, seen = build(Case("SegAccuracy", IGNORING, (SCORES, LABELS))), []
    for height in 5, 4, 3, 2:
        seen.append((SCORES[:, :, :height], LABELS[:, :, :height]))
        for blob, array in zip(net.steps[-1].bottoms, seen[-1], strict=True):
            blob.reshape(*array.shape)
            blob.storage.write(array)
        net.forward()
        expected = scored(*(np.concatenate(part, 2) for part in zip(*seen, strict=True)))
        np.testing.assert_allclose(net.blobs["y0"].data.ravel(), expected, 1e-6)


def test_heds_loss_follows_each_images_size(fork):
    fork("hed")
    net = build(case := Case("SigmoidCrossEntropyLoss", "", (X, EDGES)))
    for height in 4, 3, 2:
        smaller = case._replace(bottoms=[bottom[:, :, :height] for bottom in case.bottoms])
        assert run_pass(net, smaller.bottoms).tops == apply(smaller, "reference").tops


def test_with_nothing_counted_every_class_is_absent():
    assert apply(Case("SegAccuracy", IGNORING, (SCORES, LABELS * 0 + 7))).tops[0].ravel().tolist() == [0, 0, 1]


def test_seg_accuracy_refuses_other_labels():
    with pytest.raises(InputError, match=r"label 7 .*outside the range 0 to 3"):
        apply(Case("SegAccuracy", "seg_accuracy_param { ignore_label: 255 }", (SCORES, LABELS)))
    with pytest.raises(ModelError, match="need labels of shape"):
        build(Case("SegAccuracy", "", (SCORES, LABELS.swapaxes(2, 3))))


def test_heds_loss_balances_each_image(fork):
    fork("hed")
    case = Case("SigmoidCrossEntropyLoss", "", (X, EDGES))
    ones, zeros = ((value == EDGES).sum((1, 2, 3), keepdims=True) for value in (1, 0))
    p = 1 / (1 + np.exp(-X.astype(float)))
    terms = ((EDGES == 1) * zeros * np.log(p) + (EDGES == 0) * ones * np.log(1 - p)) / (ones + zeros)
    np.testing.assert_allclose(apply(case).tops[0], -terms.sum() / 3, 1e-6)
    check_gradients(case)
    with pytest.raises(ModelError, match="takes no normalize"):
        build(case._replace(settings="loss_param { normalize: true }"))


@pytest.mark.parametrize("name", ["intel", "nvcaffe"])
def test_label_smoothing_changes_only_the_gradient(name, fork):
    fork(name)
    labels = LABELS % 255
    p = np.exp(SCORES) / np.exp(SCORES).sum(1, keepdims=True)
    is_label = labels == np.arange(4).reshape(4, 1, 1)
    slope = p * 0.95 - np.where(is_label, 0.8, 0.05) if name == "intel" else p - 0.2 / 3 - 0.8 * is_label
    found = apply(SMOOTHED)
    np.testing.assert_allclose(found.bottom_diffs[0], slope * (labels != 7) / (labels != 7).sum(), atol=1e-8)
    assert found.tops == apply(SMOOTHED._replace(settings="loss_param { ignore_label: 7 }")).tops


def test_label_smoothing_is_refused_where_it_would_do_nothing():
    with pytest.raises(ModelError, match="has no label_smoothing"):
        build(SMOOTHED._replace(type="SigmoidCrossEntropyLoss", bottoms=(X, EDGES)))
    with pytest.raises(ModelError, match="below 1"):
        build(SMOOTHED._replace(settings="loss_param { label_smoothing: 1 }"))


def test_groups_of_a_batch_are_normalized_as_batches_in_turn():
    x = RNG.standard_normal((6, 3, 2, 5), np.float32)
    settings = "batch_norm_param { moving_average_fraction: 0.7 %s }"
    found, net = (
        apply(Case("BatchNorm", settings % "stats_batch_size: 2", (x,))),
        build(Case("BatchNorm", settings % "")),
    )
    passes = [run_pass(net, [part]) for part in np.split(x, 3)]
    assert np.array_equal(found.tops[0], np.concatenate([each.tops[0] for each in passes]))
    np.testing.assert_allclose(np.concatenate(found.params), np.concatenate(passes[-1].params), 1e-6)
    check_gradients(GROUPED)


def test_a_frozen_bn_gives_its_parameters_no_gradient():
    found = apply(Case("BN", "bn_param { frozen: true slope_filler { value: 2 } }", (SCORES,)))
    assert not np.any(found.param_diffs)
    np.testing.assert_allclose(found.bottom_diffs[0], 2, 1e-5)


@pytest.mark.parametrize(
    "case",
    [
        Case("SegAccuracy", IGNORING, (SCORES.shape, LABELS)),
        Case("SigmoidCrossEntropyLoss", "", (X.shape, EDGES)),
        SMOOTHED,
        GROUPED,
    ],
    ids=str,
)
def test_the_references_bits(case, device, fork):
    fork("hed")
    check_bits(case, device)
