"""block16 gives one set of bits, whatever the door, the batch, the outputs asked for or the sizes seen before."""

import functools
import pickle
from unittest import mock

import numpy as np
import pytest
from block16_support import NET, WEIGHTS, X, assert_rounded, normal, write_model
from click.testing import CliRunner
from plugin_support import define, own_types  # noqa: F401
from support import assert_same_bits

import caffe
import isobrew
from isobrew import extend
from isobrew.cli import main
from isobrew.runtime.variants import Variants


@pytest.fixture(autouse=True)
def in_block16(monkeypatch, tmp_path):
    monkeypatch.setenv("ISOBREW_ARITHMETIC", "block16")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("net"))


@pytest.fixture(scope="module")
def defined(files):
    """The definition's blobs for X."""
    load = functools.partial(isobrew.load, *files, device="reference", outputs=["conv", "up", "wide", "narrow"])
    rounded, exact = (load(arithmetic=name)(X) for name in ("block16", "float32"))
    for name in rounded:
        assert_rounded(rounded[name], exact[name])
    return rounded


def command(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def exported(files):
    pytest.importorskip("onnx")
    command("export", *files, "-o", "net.onnx")
    return "net.onnx"


def through_dnn(files):
    net = isobrew.dnn.readNetFromCaffe(*files)
    net.setInput(X)
    return net.forward()


def through_backend(files):
    onnx = pytest.importorskip("onnx")
    from isobrew import backend

    return backend.prepare(onnx.load(exported(files))).run(X)[0]


def through_run(files):
    np.save("x.npy", X)
    command("run", *files, "x.npy", "--save", "out")
    return np.load("out/x.npz")["narrow"]


def in_parts(files):
    net = caffe.Net(*files, caffe.TEST)
    net.forward(data=X, end="relu")
    return net.forward(start="up")["narrow"]


DOORS = {
    "load": lambda files: isobrew.load(*files)(X)["narrow"],
    "pycaffe": lambda files: caffe.Net(*files, caffe.TEST).forward(data=X)["narrow"],
    "pycaffe in parts": in_parts,
    "dnn": through_dnn,
    "run": through_run,
    "export": lambda files: isobrew.load(exported(files))(X)["narrow"],
    "ort": lambda files: isobrew.ort.InferenceSession(exported(files)).run(None, {"data": X})[0],
    "backend": through_backend,
}


@pytest.mark.parametrize("door", DOORS)
def test_each_door_gives_the_definitions_bits(door, files, defined):
    assert_same_bits(DOORS[door](files), defined["narrow"])


@pytest.mark.parametrize("is_onnx", [False, True])
def test_a_pickled_model_keeps_its_arithmetic(is_onnx, files, defined, monkeypatch):
    pickled = pickle.dumps(isobrew.load(exported(files)) if is_onnx else isobrew.load(*files))
    monkeypatch.setenv("ISOBREW_ARITHMETIC", "float32")
    assert_same_bits(pickle.loads(pickled)(X)["narrow"], defined["narrow"])


def test_neither_the_batch_nor_the_outputs_change_a_bit(files, defined):
    model, expected = isobrew.load(*files, outputs=["conv", "narrow"]), defined
    beside_others = np.stack([X[0] * 1e6, X[0] * np.nan, X[1]])
    for name in model.outputs:
        assert_same_bits(model(beside_others)[name][2], expected[name][1])
        assert_same_bits(model(X[2:])[name], expected[name][2:])
        assert_same_bits(model(X[:0])[name], expected[name][:0])


def test_a_new_size_is_not_traced(files, defined):
    model = isobrew.load(*files)
    for size in (9, 8), (6, 7):
        model(normal(3, 16, *size))
    with mock.patch.object(Variants, "_new", side_effect=AssertionError("it traces again")):
        model(normal(3, 16, 7, 9))
        assert_same_bits(model(X)["narrow"], defined["narrow"])


def test_weights_that_are_edited_in_place_are_rounded_anew(files, tmp_path):
    net, edited = caffe.Net(*files, caffe.TEST), {name: [x.copy() for x in each] for name, each in WEIGHTS.items()}
    views = {name: net.params[name][0].data for name in edited}
    net.forward(data=X)
    for name, view in views.items():
        view[:, 3] *= 30
        edited[name][0][:, 3] *= 30
    expected = isobrew.load(*write_model(tmp_path, weights=edited))(X)
    assert_same_bits(net.forward(data=X)["narrow"], expected["narrow"])


@pytest.mark.parametrize("door", ["load", "pycaffe", "dnn", "export"])
def test_float64_rounds_no_blocks(door, files, monkeypatch):
    files, door = ([exported(files)], "load") if door == "export" else (files, door)
    monkeypatch.setenv("ISOBREW_DEVICE", "float64")
    got = DOORS[door](files)
    monkeypatch.setenv("ISOBREW_ARITHMETIC", "direct")
    np.testing.assert_array_equal(got, DOORS[door](files))


def test_a_fingerprint_records_it(files, monkeypatch):
    command("fingerprint", *files, "-o", "made.json")
    monkeypatch.delenv("ISOBREW_ARITHMETIC")
    assert "7 layers, in block16" in command("verify", "made.json")
    other = command("verify", "made.json", "--arithmetic", "direct", status=1)
    assert 'layer "conv"' in other and "in the arithmetic block16, and this run is in direct" in other
    assert "this device does not keep" in command("verify", "made.json", "--device", "float64", status=1)


def test_an_export_is_checked_in_float32(files):
    pytest.importorskip("onnxruntime")
    printed = command("export", *files, "-o", "net.onnx")
    assert "choose block16 again" in printed
    assert float(printed.partition("differs by ")[2].split()[0]) < 1e-5


@pytest.mark.filterwarnings("ignore:.*state of zeros")
def test_an_exported_recurrent_layer_keeps_its_bits(tmp_path):
    text = """input: ["x", "cont", "static"]
    input_shape: [{ dim: [2, 1, 64] }, { dim: [2, 1] }, { dim: [1, 64] }]
    layer { name: "y" type: "RNN" bottom: ["x", "cont", "static"] top: "y"
             recurrent_param { num_output: 64 weight_filler { type: "gaussian" std: 0.1 } } }"""
    path, inputs = write_model(tmp_path, text)[0], (normal(2, 1, 64), np.ones((2, 1)), normal(1, 64))
    assert_same_bits(*(isobrew.load(each, device="reference")(*inputs)["y"] for each in (path, exported([path]))))


def test_a_session_keeps_its_arithmetic_on_another_provider(files, defined, monkeypatch):
    session = isobrew.ort.InferenceSession(exported(files))
    monkeypatch.delenv("ISOBREW_ARITHMETIC")
    monkeypatch.setenv("ISOBREW_DEVICE", "reference")
    session.set_providers(["CPUExecutionProvider"])
    assert_same_bits(session.run(None, {"data": X})[0], defined["narrow"])


def passes(folder, layer):
    """Forward and backward, through a layer in place of the first convolution."""
    text = f'{NET.splitlines()[1]} force_backward: true layer {{ name: "conv" bottom: "data" top: "y" {layer} }}'
    net = caffe.Net(*write_model(folder, text, {"conv": WEIGHTS["conv"][:1]}), caffe.TEST)
    y = net.forward(data=X)["y"]
    return [y, net.backward(y=y[::-1])["data"], net.params["conv"][0].diff]


@pytest.mark.parametrize(("kind", "function"), [("Convolution", "convolve"), ("Deconvolution", "deconvolve")])
def test_a_plugin_gives_the_built_in_layers_bits(kind, function, tmp_path, monkeypatch):
    monkeypatch.setenv("ISOBREW_DEVICE", "reference")
    define(
        setup=lambda self, shape: [extend.Parameter((16, 16, 3, 3), 0)],
        forward=lambda self, x, weights: getattr(extend, function)(x, weights * 1, pad=1),
    )
    built_in = f'type: "{kind}" convolution_param {{ num_output: 16 kernel_size: 3 pad: 1 bias_term: false }}'
    got, expected = passes(tmp_path, 'type: "Own"'), passes(tmp_path, built_in)
    monkeypatch.setenv("ISOBREW_ARITHMETIC", "direct")
    for own, rounded, exact in zip(got, expected, passes(tmp_path, built_in), strict=True):
        assert_same_bits(own, rounded)
        assert_rounded(own, exact)


def test_a_plugins_filters_that_come_from_data_are_not_rounded(tmp_path):
    define(forward=lambda self, x: extend.convolve(x[:1], x[:, :, :3, :3] * 2))
    text = f'{NET.splitlines()[1]} layer {{ name: "match" type: "Own" bottom: "data" top: "y" }}'
    load = functools.partial(isobrew.load, write_model(tmp_path, text)[0], device="reference")
    templates = normal(16, 16, 5, 4)
    assert_same_bits(load()(templates)["y"], load(arithmetic="direct")(templates)["y"])
