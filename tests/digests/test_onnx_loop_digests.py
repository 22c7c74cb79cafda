"""The bits of ONNX's recurrent operators."""

import numpy as np
import pytest
from digest_pins import check_names, check_pin

pytest.importorskip("onnx")

from digest_onnx_cases import case, weights
from test_onnx_digests import operator_digests

TIME, BATCH, INPUTS, WIDTH = 5, 2, 3, 4
STATE = (1, BATCH, WIDTH)


def layer(name, gates, *others, **attributes):
    rows = gates * WIDTH
    given = weights(1, rows, INPUTS, label="W"), weights(1, rows, WIDTH, label="R"), weights(1, 2 * rows, label="B")
    return case(name, (TIME, BATCH, INPUTS), *given, *others, outputs=2 + (gates == 4), hidden_size=WIDTH, **attributes)


CASES = [
    layer("GRU", 3, None, STATE),
    layer("GRU/linear_before_reset", 3, None, STATE, linear_before_reset=1),
    layer("LSTM", 4, None, STATE, STATE, weights(1, 3 * WIDTH, label="P")),
    layer("RNN", 1, np.array([TIME, 2], np.int32), direction="reverse", clip=1.5),
]


@pytest.mark.parametrize("subject", CASES, ids=lambda subject: subject.name)
def test_operator(subject, device, tmp_path):
    check_pin("onnx_loop", subject.name, operator_digests(subject, "float32.2", device, tmp_path))


def test_every_case_has_a_pin():
    check_names("onnx_loop", [subject.name for subject in CASES])
