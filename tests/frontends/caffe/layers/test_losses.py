"""The losses and Accuracy against their formulas, and at their edges."""

import math

import numpy as np
import pytest
from layer_support import Case, apply, build
from numpy.testing import assert_allclose, assert_array_equal

from isobrew.errors import InputError, ModelError
from isobrew.frontends.caffe.formats.blobs import array_to_blob

X, OTHER = np.random.default_rng(0).standard_normal((2, 4, 3))
LABELS, SIMILAR = np.array([2, 0, 1, 2]), np.array([1, 0, 0, 0])
P, HOT = np.exp(X) / np.exp(X).sum(1, keepdims=True), np.eye(3)[LABELS]
GAINS = np.arange(9).reshape(3, 3)
GAPS, MISSES = np.linalg.norm(X - OTHER, axis=1), np.maximum(0, 1 + X * (1 - 2 * HOT))


def loss_of(*fields, **rest):
    return apply(Case(*fields, **rest), "reference").tops[0]


@pytest.mark.parametrize(
    ("case", "terms"),
    [
        (Case("SoftmaxWithLoss", "", (X, LABELS)), -HOT * np.log(P)),
        (Case("MultinomialLogisticLoss", "", (P, LABELS)), -HOT * np.log(P)),
        (Case("InfogainLoss", "", (X, LABELS, GAINS)), -GAINS[LABELS] * np.log(P)),
        (Case("HingeLoss", "", (X, LABELS)), MISSES),
        (Case("HingeLoss", "hinge_loss_param { norm: L2 }", (X, LABELS)), MISSES**2),
        (Case("EuclideanLoss", "", (X, OTHER)), GAPS**2 / 2),
        (Case("SigmoidCrossEntropyLoss", "", (X, P)), np.logaddexp(0, X) - X * P),
        (
            Case("ContrastiveLoss", "contrastive_loss_param { margin: 2.5 }", (X, OTHER, SIMILAR)),
            np.where(SIMILAR, GAPS, np.maximum(2.5 - GAPS, 0)) ** 2 / 2,
        ),
    ],
    ids=lambda value: str(value) if isinstance(value, Case) else "",
)
def test_a_loss_is_its_formula(case, terms):
    loss = loss_of(*case)
    assert (loss.shape, loss.dtype) == ((), np.float32)
    assert_allclose(loss, np.float32(terms.sum() / 4), rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "softmax_count", "sigmoid_count"),
    [
        ("", 5, 2),
        ("normalization: FULL", 6, 6),
        ("normalization: VALID", 5, 5),
        ("normalization: BATCH_SIZE", 2, 2),
        ("normalization: NONE", 1, 1),
        ("normalize: true", 5, 5),
        ("normalize: false", 2, 2),
        ("normalize: false normalization: FULL", 6, 6),
    ],
)
def test_normalization(settings, softmax_count, sigmoid_count):
    labels, text = np.array([[0, 1, 255], [1, 1, 0]]), f"loss_param {{ ignore_label: 255 {settings} }}"
    amount = 5 * math.log(2)
    assert loss_of("SoftmaxWithLoss", text, (np.zeros((2, 2, 3)), labels)) == pytest.approx(amount / softmax_count)
    assert loss_of("SigmoidCrossEntropyLoss", text, (np.zeros((2, 3)), labels)) == pytest.approx(amount / sigmoid_count)


def test_with_every_label_ignored_the_loss_and_gradient_are_zero(device):
    case = Case("SoftmaxWithLoss", "loss_param { ignore_label: 1 }", (np.ones((2, 3, 5, 6)), np.ones((2, 1, 5, 6))))
    found = apply(case, device)
    assert found.tops[0] == 0
    assert_array_equal(found.bottom_diffs[0], 0)


def test_extreme_scores_give_a_finite_loss_and_nan_is_not_hidden():
    far = np.array([[1e4, -1e4]])
    assert loss_of("SoftmaxWithLoss", "", (far, np.array([1]))) == pytest.approx(87.3365)
    assert loss_of("SigmoidCrossEntropyLoss", "", (far, np.array([[0, 0]]))) == 1e4
    for name in "SoftmaxWithLoss", "HingeLoss", "MultinomialLogisticLoss":
        assert np.isnan(loss_of(name, "", (np.array([[np.nan, 1]]), np.array([0]))))


def test_a_second_top_holds_the_probabilities():
    assert_allclose(apply(Case("SoftmaxWithLoss", "", (X, LABELS), tops=2), "reference").tops[1], P, rtol=1e-6)


def test_infogain_reads_its_matrix_from_a_file(tmp_path):
    path = tmp_path / "gains.binaryproto"
    path.write_bytes(array_to_blob(GAINS[None, None]).SerializeToString())
    from_file = loss_of("InfogainLoss", f'infogain_loss_param {{ source: "{path.as_posix()}" }}', (X, LABELS))
    assert from_file == loss_of("InfogainLoss", "", (X, LABELS, GAINS))


@pytest.mark.parametrize(
    ("settings", "overall", "by_class"),
    [
        ("", 2 / 5, [0, 1, 1 / 2]),
        ("top_k: 2", 3 / 5, [1 / 2, 1, 1 / 2]),
        ("ignore_label: 0", 2 / 3, [0, 1, 1 / 2]),
    ],
)
def test_accuracy_gives_ties_to_the_higher_class_and_nothing_to_nan(settings, overall, by_class):
    scores = np.array([[1, 1, 0], [1, 1, 0], [0, 1, 2], [2, 1, 0], [np.nan] * 3])
    case = Case("Accuracy", f"accuracy_param {{ {settings} }}", (scores, np.array([0, 1, 2, 2, 0])), tops=2)
    assert_allclose(np.append(*apply(case, "reference").tops), [overall, *by_class])


def test_accuracy_with_every_label_ignored_is_zero():
    assert loss_of("Accuracy", "accuracy_param { ignore_label: 9 }", (X, np.full(4, 9))) == 0


@pytest.mark.parametrize("label", [3, -1, np.nan, 1e10])
@pytest.mark.parametrize("name", ["SoftmaxWithLoss", "HingeLoss", "MultinomialLogisticLoss", "Accuracy"])
def test_a_label_out_of_range_is_named(name, label):
    with pytest.raises(InputError, match=r'"subject".*label .*element 2 of "x1".*0 to 2'):
        loss_of(name, "", (X, np.array([0, 1, label, 2])))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (Case("SoftmaxWithLoss", "", ((4, 3, 2), (4,))), "need 8 labels"),
        (Case("HingeLoss", "", ((4, 3), (4, 3))), "need 4 labels"),
        (Case("EuclideanLoss", "", ((4, 3), (3, 4))), "batch size"),
        (Case("EuclideanLoss", "", ((), ())), "batch"),
        (Case("SigmoidCrossEntropyLoss", "", ((4, 3), (4,))), "differ in size"),
        (Case("ContrastiveLoss", "", ((4, 3), (4, 3), (4, 2))), "one label for each"),
        (Case("InfogainLoss", "", ((4, 3), (4,))), "third bottom"),
        (Case("InfogainLoss", "", ((4, 3), (4,), (2, 2))), "3 classes"),
        (Case("Accuracy", "accuracy_param { top_k: 5 }", ((4, 3), (4,))), "top_k 5"),
    ],
    ids=str,
)
def test_shapes_that_do_not_fit(case, cause):
    with pytest.raises(ModelError, match=f'"subject".*{cause}'):
        build(case)
