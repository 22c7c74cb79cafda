"""ONNX's standard interface, called directly and by the onnx package's own runner."""

import unittest

import numpy as np
import pytest

import isobrew

pytest.importorskip("onnx")
import onnx

from isobrew import backend

X = np.float32([[1, -2], [-3, 4]])


def model(node):
    header = '<ir_version: 8, opset_import: ["": 17, "other": 1]>'
    return onnx.parser.parse_model(f"{header} it (float[n, 2] x) => (float[n, 2] y) {{ y = {node} }}")


def test_inputs_come_in_any_form_and_outputs_have_names():
    prepared = backend.prepare(model("Neg(x)"))
    for inputs in X, [X], {"x": X}:
        outputs = prepared.run(inputs)
        assert outputs[0].tolist() == outputs["y"].tolist() == (-X).tolist()
    assert backend.run_model(model("Abs(x)"), [X], "reference").y.tolist() == abs(X).tolist()


def test_a_node_runs_alone():
    clip = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert backend.run_node(clip, [X, np.float32(0)])[0].tolist() == [[0, -2], [-3, 0]]
    old = onnx.helper.make_node("Squeeze", ["x"], ["y"], axes=[0])
    assert backend.run_node(old, [X[None]], opset_version=11)[0].shape == (2, 2)
    with pytest.raises(isobrew.InputError, match="x, high, but got 1"):
        backend.run_node(clip, [X])


def test_it_says_what_it_supports():
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:99")
    assert backend.is_compatible(model("Neg(x)")) and not backend.is_compatible(model("other.Frobnicate(x)"))


def test_the_onnx_packages_runner_drives_it(monkeypatch):
    """With two cases of our own, of which one expects a wrong value, since collecting the package's takes long."""
    from onnx.backend.test import BackendTest
    from onnx.backend.test.case.test_case import TestCase

    cases = [
        TestCase(f"test_{name}", name, None, None, model("Neg(x)"), [([X], [y])], "node", 0, 0)
        for name, y in [("right", -X), ("wrong", X)]
    ]
    monkeypatch.setattr("onnx.backend.test.runner.load_model_tests", lambda kind: cases * (kind == "node"))
    made = BackendTest(backend, __name__).test_cases["OnnxBackendNodeModelTest"]
    result = unittest.TestSuite(map(made, ["test_right_cpu", "test_wrong_cpu"])).run(unittest.TestResult())
    assert (result.testsRun, result.errors, result.skipped) == (2, [], [])
    assert [test.id().rpartition(".")[2] for test, _ in result.failures] == ["test_wrong_cpu"]
