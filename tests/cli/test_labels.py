"""`run --labels` never gives a class another's name."""

from pathlib import Path

import numpy as np
import pytest
from cli_support import fails, succeeds

DETECTOR = """layer { name: "in" type: "Input" top: "loc" top: "conf" top: "prior"
  input_param { shape { dim: [1, 4] } shape { dim: [1, 3] } shape { dim: [1, 2, 4] } } }
layer { name: "out" type: "DetectionOutput" bottom: "loc" bottom: "conf" bottom: "prior" top: "out"
  detection_output_param { num_classes: 3 nms_param { nms_threshold: 0.45 } confidence_threshold: 0.25 } }"""
CLASSIFIER = 'input: "conf" input_shape { dim: [1, 3] } layer { name: "out" type: "Power" bottom: "conf" top: "out" }'


@pytest.fixture(params=[DETECTOR, CLASSIFIER], ids=["boxes", "scores"])
def arguments(request, tmp_path, monkeypatch):
    """Of a run whose result is class 1 of 3."""
    monkeypatch.chdir(tmp_path)
    Path("net").write_text(request.param)
    np.savez("x.npz", loc=np.zeros((1, 4)), conf=[[0, 0.9, 0.1]], prior=[[[0.1, 0.1, 0.5, 0.5], [0.1] * 4]])
    return "run", "net", "x.npz", "--top", 1, "--labels", "labels"


@pytest.mark.parametrize(
    "content",
    [
        b"\ncat\ndog\n",
        b" \r\ncat\r\ndog\r\n\r\n\r\n",
        b"none\n\ncat\n\ndog\n\n",
        b"none\r\r\ncat\r\r\ndog",
        b"none\rcat\rdog",
        "no\u2028n\x85\x0ce\ncat\ndog".encode(),
        "\ncat\ndog".encode("utf-8-sig"),
        "\r\ncat\r\ndog\r\n".encode("utf-16"),
    ],
)
def test_a_class_keeps_its_name(arguments, content):
    Path("labels").write_bytes(content)
    assert succeeds(*arguments).stdout.splitlines()[-1].split()[1:3] == ["1", "cat"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"cat\ndog\n", 'gives 2 labels, but "out" has 3 classes'),
        (b"cat\ndog\n\n", 'gives 2 labels, but "out" has 3 classes'),
        (b"none\ncat\ndog\nfox\n", "gives 4 labels"),
        (b"\n\ncat\ndog\n", "2 labels and 2 blank line(s)"),
        (b"none\ncaf\xe9\ndog\n", "labels, line 2: this is not UTF-8"),
        ("none\ncat\ndog".encode("utf-16-le"), "not UTF-8"),
        (b"\n\n\n", "has no labels"),
    ],
)
def test_labels_that_do_not_fit_are_refused(arguments, content, message):
    Path("labels").write_bytes(content)
    assert message in fails(*arguments)
