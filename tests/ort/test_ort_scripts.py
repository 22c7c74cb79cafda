"""The door under unchanged code, in processes of their own."""

import subprocess
import sys

import pytest
from ort_support import content

SCRIPT = """
import importlib.metadata, importlib.util, multiprocessing, subprocess, sys
import onnxruntime.capi
from onnxruntime import InferenceSession, __version__
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

def work():
    return InferenceSession.__module__

if __name__ == "__main__":
    assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime") and __version__
    print(sys.argv[1], InferenceSession("model.onnx").run(["z"], {"x": [[[0, 0]]], "k": [5]})[0], work())
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(work), flush=True)
    subprocess.run([sys.executable, "-c", "import onnxruntime as rt; print(rt.InferenceSession.__module__)"])
"""
WITHOUT = """
import sys
sys.modules["onnxruntime"] = None  # as if it were not installed
import isobrew.ort
assert sys.modules["onnxruntime"] is None
isobrew.ort.install()
isobrew.ort.install()
import onnxruntime
assert onnxruntime.InferenceSession is isobrew.ort.InferenceSession

from isobrew.cli import main
export = ["export", "net.prototxt", "-o", "net.onnx"]
for sys.argv[1:] in export, ["compare", "net.prototxt", "--against", "onnxruntime"]:
    try:
        main()
    except SystemExit as done:
        print("status", done.code)
"""
LATE = """
import onnxruntime as before
from onnxruntime import InferenceSession
import isobrew
isobrew.ort.install()
import onnxruntime.datasets
assert before.InferenceSession is onnxruntime.InferenceSession is isobrew.ort.InferenceSession
"""


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_script_and_its_children_get_the_door(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "model.onnx").write_bytes(content())
    printed = python(tmp_path, "-m", "isobrew.ort", "script.py", "--flag").stdout
    assert printed.split() == ["--flag", "[-5]", *["isobrew.ort.session"] * 3]


def test_it_needs_no_onnxruntime_and_is_never_taken_for_it(tmp_path):
    layer = 'layer { name: "it" type: "ReLU" bottom: "x" top: "y" }'
    (tmp_path / "net.prototxt").write_text(f'input: "x" input_shape {{ dim: 2 }} {layer}')
    done, reason = python(tmp_path, "-c", WITHOUT), "isobrew.ort stands in for ONNX Runtime in this process"
    assert f"{reason}, so the results were not compared\nstatus 0\nstatus 2" in done.stdout
    assert reason in done.stderr


def test_an_imported_onnxruntime_is_taken_over_and_what_escapes_is_named(tmp_path):
    pytest.importorskip("onnxruntime")
    assert "Warning: __main__ imported InferenceSession before install()" in python(tmp_path, "-c", LATE).stderr
