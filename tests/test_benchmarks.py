"""The benchmarks' machinery. Nothing here depends on how fast anything is."""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from block16_support import X, write_model

from benchmarks import accuracy, nets, trained_models
from benchmarks.contest import REPOSITORY, Contest, Entry, Missing

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


def test_a_wrong_failing_or_missing_peer_gets_no_time(tmp_path):
    model, weights = map(str, nets.write_model("face_proposals", tmp_path))
    right = {"model": model, "weights": weights, "count": 1}
    entries = [
        Entry("first", "runtimes.pycaffe_reshaping", right),
        Entry("same", "runtimes.pycaffe_reshaping", right, worker="first"),
        Entry("wrong", "runtimes.pycaffe_reshaping", right | {"count": 2}, worker="first"),
        Entry("failing", "runtimes.pycaffe_reshaping", right | {"weights": "absent"}),
        Entry("missing", "runtimes.pycaffe_reshaping", right, python=None),
    ]
    with contextlib.closing(Contest(rounds=1, budget=0, patience=120)) as contest:
        results = contest.race(entries)
    assert [name for name, result in results.items() if result.seconds] == ["first", "same"]
    np.testing.assert_array_equal(results["first"].output, results["same"].output)
    assert "differs" in str(results["wrong"].problem)
    assert "absent" in str(results["failing"].problem)
    assert isinstance(results["missing"].problem, Missing)


def test_the_cpu_command_prints_a_table(tmp_path):
    pytest.importorskip("onnxruntime")
    options = "--sections inference --nets cifar10_quick --peers onnxruntime,bvlc --rounds 1 --seconds 0"
    command = [sys.executable, "-m", "benchmarks.cpu", *options.split(), "--folder", tmp_path]
    output = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=True).stdout
    (row,) = (line for line in output.splitlines() if "cifar10_quick" in line)
    _, own, peer, bvlc, speed, _ = row.strip("| ").split(" | ")
    assert bvlc == "missing"
    assert float(speed.removesuffix("x")) == pytest.approx(float(peer) / float(own), rel=0.02, abs=0.01)


def test_the_accuracy_command_measures_both_roundings(tmp_path, monkeypatch, capsys):
    for old, new in zip(write_model(tmp_path / "net"), ["deploy.prototxt", "weights.caffemodel"], strict=True):
        Path(old).rename(tmp_path / "net" / new)
    np.savez(tmp_path / "net" / "expected.npz", **{"input:data": X, "mean": 0, "scale": 1})
    monkeypatch.setenv("ISOBREW_DEVICE", "reference")  # compiling would take longer
    monkeypatch.setattr(trained_models, "SHIFTS", [(0, 0)])
    monkeypatch.setattr(sys, "argv", ["accuracy", "--zoo", str(tmp_path)])
    accuracy.main()
    outputs, gradients = (row.split(" | ")[1:] for row in capsys.readouterr().out.splitlines() if "| net |" in row)
    assert outputs[0] == "3, 100%" and outputs[5] == "0 of 3 classes"
    for own, peer in outputs[1:3], gradients[:2]:
        assert 1e-5 < float(own) < float(peer) < 0.2


def test_the_onnx_command_shows_a_model_that_is_not_there_as_missing(tmp_path):
    options = "--sections tokens,first --models distilgpt2,minilm --exports"
    command = [sys.executable, "-m", "benchmarks.onnx_models", *options.split(), tmp_path]
    output = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=True).stdout
    assert output.count("| missing | missing | - |") == 3 and "distilgpt2_kv.legacy.onnx" in output
