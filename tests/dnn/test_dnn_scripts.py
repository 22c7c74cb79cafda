"""Unchanged cv2.dnn scripts, under whichever OpenCV is installed, each in a process of its own."""

import subprocess
import sys

import numpy as np
import pytest
from dnn_support import CLASSIFIER, CLASSIFIER_WEIGHTS, X, needs_opencv, read, save


@pytest.fixture
def python(tmp_path):
    save(tmp_path, CLASSIFIER, CLASSIFIER_WEIGHTS)
    np.save(tmp_path / "x.npy", X)

    def run(*arguments, status=0):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr * bool(status)

    return run


def expected():
    net = read(CLASSIFIER, CLASSIFIER_WEIGHTS)
    net.setInput(X)
    return net.forward().tobytes().hex()


SCRIPT = """
import multiprocessing, sys
import cv2 as cv, numpy as np
from cv2.dnn import readNetFromCaffe
import neighbour

net = readNetFromCaffe("net.prototxt", "net.caffemodel")

def work():
    net.setInput(np.load("x.npy"))
    return type(net).__module__, net.forward().tobytes().hex()

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(sys.argv[1:], cv.dnn.DNN_BACKEND_HALIDE, *work(), *pool.apply(work))
    sys.exit(3)
"""


@needs_opencv
def test_a_script_runs_with_its_arguments_its_neighbours_and_its_workers(python, tmp_path):
    (folder := tmp_path / "my app").mkdir()
    (folder / "neighbour.py").touch()
    (folder / "detect.py").write_text(SCRIPT)
    printed = python("-m", "isobrew.dnn", "my app/detect.py", "--help", "a b", status=3)
    assert printed.strip() == "['--help', 'a b'] 1" + f" isobrew.dnn.net {expected()}" * 2


@needs_opencv
def test_a_script_finds_the_files_beside_it(python, tmp_path):
    (tmp_path / "beside.py").write_text("import os; print(os.path.isfile(os.path.dirname(__file__) + '/net.prototxt'))")
    assert python("beside.py") == python("-m", "isobrew.dnn", "beside.py") == "True\n"


@needs_opencv
def test_a_module_runs_too(python, tmp_path):
    (tmp_path / "tool.py").write_text("import cv2, sys; print(__name__, sys.argv[1], cv2.dnn.readNet.__module__)")
    assert python("-m", "isobrew.dnn", "-m", "tool", "-x").split() == ["__main__", "-x", "isobrew.dnn.reading"]


def test_the_command_explains_itself(python):
    assert "usage: python -m isobrew.dnn" in python("-m", "isobrew.dnn", status=2)
    assert "absent.py: no such file" in python("-m", "isobrew.dnn", "absent.py", status=1)


INSTALLING = """
import cv2, numpy as np
before = dict(vars(cv2.dnn))
import isobrew.dnn
assert vars(cv2.dnn) == before
isobrew.dnn.install()
isobrew.dnn.install()

class Zeros:
    def __init__(self, params, blobs): pass
    def getMemoryShapes(self, inputs): return [[1, 2]]
    def forward(self, inputs): return [np.zeros((1, 2), np.float32)]

def run():
    net = cv2.dnn.readNet("net.caffemodel", "net.prototxt")
    assert isinstance(net, isobrew.dnn.Net) and isinstance(net, cv2.dnn_Net)
    net.setInput(np.load("x.npy"))
    return net.forward().tobytes().hex()

cv2.dnn_registerLayer("InnerProduct", Zeros)
print(run())
cv2.dnn_unregisterLayer("InnerProduct")
print(run())
assert isinstance(cv2.dnn_ClassificationModel("net.caffemodel", "net.prototxt"), isobrew.dnn.ClassificationModel)
try:
    cv2.dnn.readNetFromCaffe("absent.prototxt")
except cv2.error as error:
    print(error)
"""


@needs_opencv
def test_install_changes_cv2_and_importing_does_not(python):
    assert python("-c", INSTALLING).splitlines() == ["0" * 16, expected(), "absent.prototxt: no such file"]


OTHER_FORMATS = """
import cv2, numpy as np
theirs = cv2.dnn.Net, cv2.dnn.ClassificationModel
import isobrew.dnn
isobrew.dnn.install()
for net in cv2.dnn.readNet("net.onnx"), isobrew.dnn.readNet("onnx", np.fromfile("net.onnx", np.uint8)):
    assert type(net) is theirs[0] and isinstance(net, cv2.dnn.Net)
assert type(cv2.dnn.ClassificationModel(net)) is type(cv2.dnn_ClassificationModel("net.onnx")) is theirs[1]
net.setInput(np.load("x.npy"))
print(net.forward().tobytes().hex())
"""


@needs_opencv
def test_other_formats_still_go_to_opencv(python):
    pytest.importorskip("onnxruntime")
    python("-m", "isobrew", "export", "net.prototxt", "net.caffemodel", "-o", "net.onnx")
    theirs, ours = (
        np.frombuffer(bytes.fromhex(text), np.float32) for text in (python("-c", OTHER_FORMATS), expected())
    )
    np.testing.assert_allclose(theirs, ours, atol=1e-5)


WITHOUT_OPENCV = """
import sys
sys.modules["cv2"] = None
import numpy as np, isobrew
model = isobrew.dnn.ClassificationModel(net := isobrew.dnn.readNet("net.prototxt", "net.caffemodel"))
model.classify(np.zeros((20, 30, 3), np.uint8))
net.setInput(np.load("x.npy"))
print(net.forward().tobytes().hex(), net.getPerfProfile()[0] > 0)
for mistake in isobrew.dnn.install, lambda: isobrew.dnn.readNet("net.onnx"), lambda: net.forward("absent"):
    try:
        mistake()
    except isobrew.Error as error:
        print(error)
"""


def test_the_door_needs_no_opencv(python):
    result, *errors = python("-c", WITHOUT_OPENCV).splitlines()
    assert result == f"{expected()} True"
    assert ["needs OpenCV" in error for error in errors] == [True, True, False]
