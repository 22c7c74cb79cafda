"""A pickled model holds all that it needs."""

import copy
import multiprocessing
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_bits

import isobrew
from isobrew import model as model_module

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
X = np.random.default_rng(0).uniform(0, 16, (3, 1, 8, 8)).astype(np.float32)
LSTM = """
layer { name: "in" type: "Input" top: "x" top: "cont" input_param { shape { dim: [2, 1, 4] } shape { dim: [2, 1] } } }
layer { name: "h" type: "LSTM" bottom: "x" bottom: "cont" top: "h"
        recurrent_param { num_output: 2 weight_filler { type: "xavier" } } }
"""
ONNX = """<ir_version: 8, opset_import: ["": 18]> net (int64[n, m] x) => (int64[k] y, float[2] c) {
    w = Constant<value = int64[1] {31337}>()  product = Mul(x, w)
    size = Size(x)  zero = Constant<value = int64[1] {0}>()
    shape = Unsqueeze(size, zero)  y = Reshape(product, shape)  c = Constant<value = float[2] {1, 2}>()
}"""


@pytest.fixture
def model(tmp_path):
    """Its files are gone."""
    folder = shutil.copytree(DIGITS, tmp_path / "digits")
    loaded = isobrew.load(folder / "deploy.prototxt", folder / "digits.caffemodel", arithmetic="direct", threads=2)
    shutil.rmtree(folder)
    return loaded


def test_a_copy_is_the_same_model(device, model):
    expected = model(X)["prob"]
    for other in pickle.loads(pickle.dumps(model)), copy.deepcopy(copy.deepcopy(model)):
        for name in "device", "arithmetic", "inputs", "outputs", "input_types", "output_types":
            assert getattr(other, name) == getattr(model, name)
        assert_same_bits(other(X)["prob"], expected)
        assert_same_bits(copy.copy(other)(X[:1])["prob"], expected[:1])


def test_a_pool_of_spawned_workers(model):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same_bits(pool.apply(model, [X])["prob"], model(X)["prob"])


def test_an_onnx_model(tmp_path):
    onnx = pytest.importorskip("onnx")
    onnx.save(onnx.parser.parse_model(ONNX), path := tmp_path / "net.onnx")
    model, x = isobrew.load(path), np.arange(6).reshape(2, 3) * 2**30
    model(x[:1])
    path.unlink()
    other = copy.deepcopy(model)
    assert {name: y.tolist() for name, y in other(x).items()} == {"y": (x.ravel() * 31337).tolist(), "c": [1, 2]}
    assert (other.inputs, other.input_types["x"].shape) == (model.inputs, ("n", "m"))


def test_a_copy_carries_on_a_sequence_by_itself(tmp_path):
    (path := tmp_path / "net.prototxt").write_text(LSTM)
    model, inputs = isobrew.load(path), (np.ones((2, 1, 4)), np.ones((2, 1)))
    first, other = model(*inputs)["h"], copy.deepcopy(model)
    second = model(*inputs)["h"]
    assert not np.array_equal(first, second)
    assert_same_bits(other(*inputs)["h"], second)


def test_another_releases_pickle_is_refused_when_it_is_called(model, monkeypatch):
    pickled = pickle.dumps(model)
    monkeypatch.setattr(model_module, "__version__", "99.0")
    other = pickle.loads(pickled)
    with pytest.raises(isobrew.ModelError, match="load it from its files"):
        other(X)
