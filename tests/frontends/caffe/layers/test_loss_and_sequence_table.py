"""Gradients and bits of the losses, and of the layers that work on indices and sequences."""

import numpy as np
import pytest
from layer_support import IMAGES, Case, check_bits, check_gradients, positive

SCORES, PIXEL_LABELS = (70, 5), np.arange(60).reshape(2, 1, 5, 6) % 3
LABELS = np.arange(70) % 5
TARGETS = np.arange(180).reshape(IMAGES) % 3 - 1
GAINS = np.array([[3, 1, 0], [0, 2, 1], [1, 1, 4]])
SEQUENCE, STATE, CONT = (3, 2, 2, 3), (1, 2, 5), np.array([[1, 0], [1, 1], [0, 1]])
FRESH = np.array([[0, 0], [1, 1], [0, 1]])  # no state from the pass before
TIES = np.arange(180).reshape(IMAGES) * 7 % 4
EXPOSED = "recurrent_param { num_output: 5 expose_hidden: true }"
# Far apart, so that the 1e-4 in the gradient is lost in the distance. Some pairs are within the margin.
PAIRS = (*(np.random.default_rng(4).standard_normal((2, 12, 6), np.float32) * 100), np.arange(12) % 3 // 2)

# PoCL compiles slowly, so OpenCL gets these alone.
BROAD = [
    Case("SoftmaxWithLoss", "loss_param { ignore_label: 1 }", (IMAGES, PIXEL_LABELS)),
    Case("Accuracy", "accuracy_param { top_k: 2 }", (TIES, PIXEL_LABELS)),
    Case("Embed", "embed_param { input_dim: 4 num_output: 19 }", (PIXEL_LABELS,)),
    Case("LSTM", EXPOSED, (SEQUENCE, CONT, STATE, STATE), tops=3),
]
CASES = [
    *BROAD,
    Case("SoftmaxWithLoss", "", (SCORES, LABELS), tops=2),
    Case("SoftmaxWithLoss", "softmax_param { axis: -1 } loss_param { normalize: false }", (IMAGES, TIES[..., 0])),
    Case("InfogainLoss", "loss_param { ignore_label: 2 }", (IMAGES, PIXEL_LABELS, GAINS), tops=2),
    Case("MultinomialLogisticLoss", "", (positive(*SCORES), LABELS)),
    Case("HingeLoss", "", (SCORES, LABELS)),
    Case("HingeLoss", "hinge_loss_param { norm: L2 }", (IMAGES, np.array([89, 4]))),
    Case("EuclideanLoss", "", ((2, 3, 2, 5, 3), (2, 90))),
    Case("SigmoidCrossEntropyLoss", "loss_param { ignore_label: -1 normalization: VALID }", (IMAGES, TARGETS)),
    Case("ContrastiveLoss", "contrastive_loss_param { margin: 350 }", PAIRS),
    Case("ContrastiveLoss", "contrastive_loss_param { margin: 120000 legacy_version: true }", PAIRS),
    Case("Accuracy", "accuracy_param { ignore_label: 3 }", (SCORES, LABELS), tops=2),
    Case("ArgMax", "argmax_param { top_k: 3 }"),
    Case("ArgMax", "argmax_param { axis: 2 top_k: 2 out_max_val: true }", (TIES,)),
    Case("BatchReindex", "", ((4, 3, 2), np.array([3, 0, 3, 3, 1]))),
    Case("Filter", "", ((4, 3, 2), (4,), np.array([1, 0, -2, 1])), tops=2),
    Case("Embed", "embed_param { input_dim: 6 num_output: 2 bias_term: false }", (LABELS,)),
    Case("Reduction"),
    Case("Reduction", "reduction_param { operation: MEAN axis: 2 coeff: -1.5 }"),
    Case("Reduction", "reduction_param { operation: ASUM axis: -1 }"),
    Case("Reduction", "reduction_param { operation: SUMSQ axis: 1 }"),
    Case("MVN"),
    Case("MVN", "mvn_param { across_channels: true normalize_variance: false }", ((3, 70),)),
    Case("SPP", "spp_param { pyramid_height: 3 }", ((2, 3, 11, 8),)),
    Case("SPP", "spp_param { pyramid_height: 2 pool: AVE }"),
    Case("SPP", "spp_param { pyramid_height: 2 pool: STOCHASTIC }", (positive(*IMAGES),)),
    Case("RNN", "recurrent_param { num_output: 5 }", (SEQUENCE, FRESH)),
    Case("RNN", EXPOSED, (SEQUENCE, CONT, (2, 4), STATE), tops=2),
    Case("LSTM", "recurrent_param { num_output: 5 }", (SEQUENCE, FRESH, (2, 2, 2))),
    Case("LSTMUnit", "", ((1, 3, 5), (1, 3, 20), np.array([[1, 0, 2]])), tops=2),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_gradients_agree_with_finite_differences(case):
    check_gradients(case)


@pytest.mark.parametrize(
    ("case", "device"),
    [*((case, name) for name in ("cpu", "cuda") for case in CASES), *((case, "opencl") for case in BROAD)],
    ids=str,
    indirect=["device"],
)
def test_bits_are_the_references(case, device):
    check_bits(case, device)
