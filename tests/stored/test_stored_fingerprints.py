"""Fingerprints that the first release wrote of ONNX models.

typed.onnx has integers, booleans, constants of float16 and float64, and a Softmax of 70 scores. axes.onnx is a sum
whose axes are an input.
"""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from isobrew.cli import main

pytest.importorskip("onnx")


def verify(name, *flags):
    path = Path(__file__).with_name("fingerprints1") / name
    return json.loads(CliRunner().invoke(main, ["verify", str(path), "--json", *flags], catch_exceptions=False).stdout)


@pytest.mark.parametrize("name", ["seeded.json", "given.json", "axes.json"])
def test_format_1_verifies_in_the_first_arithmetic(name, device):
    found = verify(name)
    assert (found["arithmetic"], found["difference"]) == ("float32.1", None)


def test_another_arithmetic_is_named_as_the_cause():
    found = verify("given.json", "--arithmetic", "float32")["difference"]
    assert (found["cause"], found["layer"]) == ("arithmetic", "y")
    assert "made in the arithmetic float32.1, and this run is in float32.2" in found["detail"]
