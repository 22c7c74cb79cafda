"""Bad input raises an exception that names its file, line, layer or blob, and the net works afterwards."""

from pathlib import Path

import numpy as np
import pytest
from net_support import DEPLOY, assert_right, make_net, model_folder, pictures  # noqa: F401

import caffe
import isobrew
from isobrew import DeviceError, InputError, ModelError


@pytest.fixture(params=["caffe.Net", "isobrew.load"])
def load(request):
    if request.param == "isobrew.load":
        return isobrew.load
    return lambda model, weights=None: caffe.Net(model, caffe.TEST, weights=weights)


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("pool: AVE", "pool AVE", r":5\b"),
        ("num_output: 4", "num_outputs: 4", r":3\b.*num_outputs"),
        ('"ReLU"', '"Relu"', ':4: layer "relu": .*did you mean "ReLU"'),
        ('bottom: "r"', 'bottom: "q"', ':5: layer "pool": .*"q"'),
        ('top: "y"', 'top: "c"', ':6: layer "fc": .*"c" already exists'),
        ('bottom: "c"', 'bottom: "c" bottom: "c"', ':4: layer "relu": it takes 1 bottom'),
        ("5, 5]", "2, 2]", ':2: layer "conv": '),
        ("num_output: 2", "num_output: 0", ':6: layer "fc": .*num_output'),
        ("5, 5]", "50000, 50000]", ".*50000"),
        ('top: "r"', 'top: "r" param {}', ':4: layer "relu": .*param'),
        ('top: "r"', 'top: "r" loss_weight: [1, 2]', ':4: layer "relu": .*loss_weight'),
    ],
)
def test_a_bad_definition(load, good, bad, message):
    Path("deploy.prototxt").write_text(DEPLOY.replace(good, bad))
    with pytest.raises(isobrew.Error, match=f"^deploy.prototxt{message}"):
        load("deploy.prototxt")


def test_missing_swapped_and_damaged_files(load):
    make_net().save("w.caffemodel")
    Path("cut.caffemodel").write_bytes(Path("w.caffemodel").read_bytes()[:-40])
    for model, weights, culprit in (
        ("absent.prototxt", "w.caffemodel", "absent.prototxt"),
        ("deploy.prototxt", "absent.caffemodel", "absent.caffemodel"),
        ("deploy.prototxt", "cut.caffemodel", "cut.caffemodel"),
        ("w.caffemodel", "deploy.prototxt", "w.caffemodel"),
    ):
        with pytest.raises(ModelError, match=f"^{culprit}"):
            load(model, weights)


def test_weights_of_another_net(load):
    make_net(DEPLOY.replace("num_output: 2", "num_output: 9")).save("wider.caffemodel")
    with pytest.raises(ModelError, match=r'deploy.prototxt:6: layer "fc".*\(2, 4\).*wider.caffemodel.*\(9, 4\)'):
        load("deploy.prototxt", "wider.caffemodel")
    make_net(DEPLOY.replace('name: "', 'name: "other ')).save("other.caffemodel")
    with pytest.raises(ModelError, match=r"other\.caffemodel holds weights for none"):
        load("deploy.prototxt", "other.caffemodel")


def test_weights_that_fit_in_part_change_nothing():
    make_net(DEPLOY.replace("num_output: 2", "num_output: 9")).save("wider.caffemodel")
    net = make_net()
    before = net.params["conv"][0].data.copy()
    with pytest.raises(ModelError):
        net.copy_from("wider.caffemodel")
    np.testing.assert_array_equal(net.params["conv"][0].data, before)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"data": pictures(1, 4, 5, 5)}, r'"data" of shape \(1, 4, 5, 5\).*layer "conv"'),
        ({"data": pictures(1, 3, 2, 2)}, r'"data" of shape \(1, 3, 2, 2\).*layer "conv"'),
        ({"data": pictures(3, 5, 5)}, '"data".*4 axes'),
        ({"data": "cat.jpg"}, '"data" must hold real numbers'),
        ({"image": pictures()}, "data, but got image"),
        ({}, "data, but got none"),
    ],
)
def test_a_wrong_input_to_a_model(inputs, message):
    model = isobrew.load("deploy.prototxt")
    expected = model(pictures())["y"]
    with pytest.raises(InputError, match=message):
        model(**inputs)
    np.testing.assert_array_equal(model(pictures())["y"], expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": pictures(1, 3, 5, 5)}, 'Input is not batch sized: "data"'),
        ({"data": pictures(2, 3, 6, 5)}, r'"data" has shape \(2, 3, 5, 5\)'),
        ({"image": pictures()}, "Input blob arguments do not match net inputs."),
        ({"start": "absent"}, 'no layer "absent"'),
        ({"blobs": ["absent"]}, 'no blob "absent"'),
    ],
)
def test_a_wrong_argument_to_forward(arguments, message):
    with pytest.raises(InputError, match=message):
        make_net().forward(**arguments)


def test_blobs_reshaped_so_that_a_layer_cannot_run():
    net = make_net()
    for blob, shape, culprit in (net.blobs["data"], (2, 1, 5, 5), "conv"), (net.params["fc"][0], (2, 3), "fc"):
        net.forward(data=pictures())
        before = blob.shape
        blob.reshape(*shape)
        with pytest.raises(ModelError, match=f'layer "{culprit}"'):
            net.forward()
        blob.reshape(*before)
        assert_right(net.forward(data=pictures())["y"], net, pictures())


def test_an_unknown_output_or_device(monkeypatch):
    with pytest.raises(ModelError, match='no blob "prob"'):
        isobrew.load("deploy.prototxt", outputs=["prob"])
    with pytest.raises(DeviceError, match='"tpu"'):
        isobrew.load("deploy.prototxt", device="tpu")
    monkeypatch.setenv("ISOBREW_DEVICE", "opencl:99")
    with pytest.raises(DeviceError, match="opencl"):
        make_net().forward()
