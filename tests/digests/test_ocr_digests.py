"""The bits of the text recognition forks' layers."""

import pytest
from digest_inputs import whole
from digest_layer_cases import SEQUENCE, SMALL, Case, case, small
from digest_pins import check_names, check_pin
from test_layer_digests import layer_digests

FRAMES, ROWS = (6, 3, 70), whole(3, 3, 4)
CASES = [
    case("CTCGreedyDecoder", "", whole(3, 6, 9, 3), whole(3, 9, 4), backward=False),
    Case("ContinuationIndicator", "continuation_indicator_param { time_step: 3 batch_size: 2 }", (), backward=False),
    case("CtcLoss", "ctc_loss: alphabet_size: 70 time_step: 5 blank_label: 2", FRAMES, ROWS),
    case("DenseBlock", "denseblock: numTransition: 1 growthRate: 2", SMALL),
    case("LabelsequenceAccuracy", "", (9, 3, 3), whole(3, 9, 2), backward=False),
    case("Lstm", "lstm: num_output: 5 clipping_threshold: 0.2", SEQUENCE, params=small),
    case("Reverse", "reverse: axis: 1"),
    case("Transpose", "transpose: dim: [3, 2, 0, 1]"),
    case("WarpCTCLoss", "", FRAMES, ROWS),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_layer(case, device, tmp_path):
    check_pin("fork_ocr", case.name, layer_digests(case, tmp_path))


def test_every_pin_has_a_case():
    check_names("fork_ocr", [case.name for case in CASES])
