"""Large weights go from the file straight to their storage."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import symlink_or_skip

import isobrew

onnx = pytest.importorskip("onnx")
WEIGHTS = np.random.default_rng(0).standard_normal((2, 600, 500), np.float32)
WHOLE = np.arange(300_000).reshape(600, 500)


@pytest.fixture
def path(tmp_path):
    helper = onnx.helper
    constants = {"a": WEIGHTS[0], "small": np.float32(3), "whole": WHOLE, "b": WEIGHTS[1]}
    nodes = [
        helper.make_node("Cast", ["whole"], ["c"], to=1),
        helper.make_node("Sum", ["x", "a", "small", "b", "c"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, 1, [1]) for name in "xy")
    stored = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    onnx.save(helper.make_model(helper.make_graph(nodes, "sum", [x], [y], stored)), tmp_path / "sum.onnx")
    return tmp_path / "sum.onnx"


def check(model):
    np.testing.assert_array_equal(model([1])["y"], 1 + WEIGHTS[0] + 3 + WEIGHTS[1] + WHOLE.astype(np.float32))


def test_the_file_is_not_needed_afterwards(path):
    model = isobrew.load(path)
    path.unlink()
    check(model)
    check(pickle.loads(pickle.dumps(model)))


def test_through_a_link(path):
    (folder := path.with_name("links")).mkdir()
    symlink_or_skip(folder / "other.onnx", path)
    check(isobrew.load(folder / "other.onnx"))


def test_a_truncated_file_is_refused(path):
    path.write_bytes(path.read_bytes()[:3_000_000])
    with pytest.raises(isobrew.ModelError, match="truncated or corrupt"):
        isobrew.load(path)


def test_weights_of_the_wrong_size_are_refused(path):
    model = onnx.load(path)
    model.graph.initializer[0].dims[0] += 1
    onnx.save(model, path)
    with pytest.raises(isobrew.ModelError, match=r'initializer "a".*1202000 bytes'):
        isobrew.load(path)


def test_caffes_front_end_is_not_imported(path):
    script = "import sys, isobrew; isobrew.load(sys.argv[1]); sys.exit('isobrew.frontends.caffe' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, path], check=True)
