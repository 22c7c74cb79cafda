"""A model runs code only when asked to, and then the code that its user meant."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import isobrew
from isobrew.cli import main
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.state import read_solver_state

NET = """input: "x" input_shape { dim: [1, 2] }
layer { name: "own" type: "Python" bottom: "x" top: "y" python_param { module: "classify" layer: "Own" } }"""
MODULE = """import caffe
open("imported", "w").close()
class Own(caffe.Layer):
    def reshape(self, bottom, top): top[0].reshape(1)
    def forward(self, bottom, top): top[0].data[...] = 42
"""
FINGERPRINT = Path(__file__).parents[1] / "audit" / "format1" / "fingerprint.json"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("net.prototxt").write_text(NET)
    Path("classify.py").write_text(MODULE)
    np.save("x.npy", np.zeros((1, 2)))


@pytest.mark.parametrize(
    "words",
    [
        ["run", "net.prototxt", "x.npy"],
        ["inspect", "net.prototxt"],
        ["fingerprint", "net.prototxt", "-o", "new.json"],
        ["verify", str(FINGERPRINT), "net.prototxt"],
        ["compare", "net.prototxt", "--against", "float64"],
        ["export", "net.prototxt", "-o", "net.onnx"],
    ],
    ids=lambda words: words[0],
)
def test_commands_import_no_python_layer_unasked(words):
    if words[0] == "export":
        pytest.importorskip("onnx")
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code and "--allow-python" in result.stderr
    assert not Path("imported").exists()


def test_nor_does_load():
    with pytest.raises(isobrew.ModelError, match="allow_python"):
        isobrew.load("net.prototxt")
    assert not Path("imported").exists()


def test_a_snapshot_is_not_unpickled():
    np.save(pickled := io.BytesIO(), np.array([{}], object))
    resume = pb.ResumeState(format=1, array=[pb.NamedArray(name="losses", npy=pickled.getvalue())])
    Path("state").write_bytes(pb.SolverState(iter=1, isobrew=resume).SerializeToString())
    with pytest.raises(isobrew.ModelError, match="allow_pickle"):
        read_solver_state("state")


def test_our_scripts_do_not_shadow_a_layers_module(tmp_path):
    Path("bin").mkdir()
    Path("bin/classify.py").touch()
    Path("bin/isobrew").write_text("import caffe; print(caffe.Net('net.prototxt', caffe.TEST).forward()['y'])")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert "42" in subprocess.check_output([sys.executable, "bin/isobrew"], env=environment, text=True)
