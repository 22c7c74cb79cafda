"""BatchNorm's weights from NVCaffe 0.15, which DIGITS trained with."""

from pathlib import Path

import numpy as np
import pytest

import caffe
import isobrew
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.weights import write_caffemodel, write_hdf5_weights

SCALE, BIAS, MEAN, VARIANCE = np.float32([[2, 3, 4], [1, 5, 2], [0.5, 1, 2], [4, 9, 1]])
FILLERS = "scale_filler { value: 1 } bias_filler { value: 0 } engine: CUDNN"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_net(channels, settings=FILLERS, more=""):
    Path("net.prototxt").write_text(
        f"""input: "x" input_shape {{ dim: [1, {channels}, 1, 1] }}
        layer {{ name: "bn" type: "BatchNorm" bottom: "x" top: "y" {more} batch_norm_param {{ {settings} }} }}"""
    )
    return "net.prototxt"


def write_weights(arrays, hdf5=False):
    if hdf5:
        write_hdf5_weights("weights", [("bn", arrays, None)])
    else:
        write_caffemodel("weights", "", [(pb.LayerParameter(name="bn", type="BatchNorm"), arrays, None)])
    return "weights"


def old_blobs(channels, shape=(-1,)):
    return [array[:channels].reshape(shape) for array in (SCALE, BIAS, MEAN, VARIANCE, np.zeros(1, np.float32))]


def parameters(net):
    return [blob.data.tolist() for blob in net.params["bn"]]


@pytest.mark.parametrize("hdf5", [False, True])
@pytest.mark.parametrize("shape", [(-1,), (1, -1, 1, 1)])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_door_reorders_them(channels, shape, hdf5):
    model, weights = write_net(channels), write_weights(old_blobs(channels, shape), hdf5)
    x, expected = np.full((1, channels, 1, 1), 3, np.float32), SCALE * (3 - MEAN) / np.sqrt(VARIANCE + 1e-5) + BIAS
    net = caffe.Net(model, caffe.TEST, weights=weights)
    for outputs in net.forward(x=x), isobrew.load(model, weights)(x=x):
        np.testing.assert_allclose(outputs["y"].ravel(), expected[:channels], 1e-6)
    Path("solver.prototxt").write_text('net: "net.prototxt" weights: "weights"')
    assert parameters(caffe.get_solver("solver.prototxt").net) == parameters(net)
    for save in net.save, net.save_hdf5:
        save("again")
        assert parameters(caffe.Net(model, caffe.TEST, weights="again")) == parameters(net)


@pytest.mark.parametrize(
    ("settings", "third", "bias"), [(FILLERS, 1, 0), ("scale_bias: true", 0, 5), ("use_weight_bias: true", 9, 0)]
)
def test_later_orders_with_one_channel_stay(settings, third, bias):
    values = [[0.5], [4], [third], [2], [bias]]
    weights = write_weights(list(np.float32(values)))
    assert parameters(caffe.Net(write_net(1, settings), caffe.TEST, weights=weights)) == values


def test_isobrews_own_files_stay_whatever_they_hold():
    net = caffe.Net(write_net(1), caffe.TEST)
    for blob, array in zip(net.params["bn"], old_blobs(1), strict=True):
        blob.data[...] = array
    net.save("own")
    assert parameters(caffe.Net("net.prototxt", caffe.TEST, weights="own")) == parameters(net)


def test_batch_statistics_in_a_deployed_net_bring_a_warning():
    with pytest.warns(isobrew.ModelWarning, match="NVCaffe on a GPU ignores that field"):
        caffe.Net(write_net(3, f"{FILLERS} use_global_stats: false"), caffe.TEST)


def test_a_layer_without_a_scale_says_what_to_add():
    with pytest.raises(isobrew.Error, match=r'layer "bn".*add scale_bias: true'):
        caffe.Net(write_net(3, ""), caffe.TEST, weights=write_weights(old_blobs(3)))


@pytest.mark.parametrize(("given", "expected"), [((2, 3, 0, 0, 0), (2, 3)), ((0, 0, 0, 2, 3), (2, 3)), ((1,), (1, 1))])
def test_param_entries_in_the_old_order_reach_the_scale_and_bias(given, expected):
    net = caffe.Net(write_net(3, more=" ".join(f"param {{ lr_mult: {rate} }}" for rate in given)), caffe.TRAIN)
    assert [each.lr_mult for each in net._isobrew_net.learnables] == [0, 0, 0, *expected]
