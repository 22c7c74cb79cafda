"""MemoryData, DummyData, HDF5Output and Python layers."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from data_support import build, noise, source_layer, source_net, take, write_hdf5
from numpy.testing import assert_array_equal
from support import assert_same_bits

from isobrew.errors import InputError, ModelError
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.core.python import UserLayer

MEMORY = "batch_size: 2 channels: 1 height: 2 width: 3"
RANDOM = 'shape { dim: [100, 50] } data_filler { type: "gaussian" mean: 1 std: 2 }'
INPUT = 'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 3 } } }'


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_memory_data_cycles_through_live_arrays():
    net, data, labels = source_net("MemoryData", MEMORY), noise(6, 1, 2, 3).astype(np.float32), np.arange(6)
    with pytest.raises(InputError, match="set_input_arrays"):
        net.forward()
    layer = net.steps[0].layer
    layer.set_arrays(data, labels)
    data += 1
    x, got = take(net, 4)
    assert_array_equal(x, data[[0, 1, 2, 3, 4, 5, 0, 1]])
    assert got.shape == (8, 1, 1, 1)
    layer.set_arrays(data, labels + 10)
    assert_array_equal(take(net, 2)[1].ravel(), [10, 11, 12, 13])
    layer.seek(5)
    assert_array_equal(take(net)[1].ravel(), [12, 13])
    assert layer.describe_row(1) == "row 3 of the input arrays"


def test_memory_data_resumes_when_the_arrays_come_after_the_position():
    net = source_net("MemoryData", MEMORY)
    net.seek(2)
    net.steps[0].layer.set_arrays(noise(6, 1, 2, 3), np.arange(6))
    assert_array_equal(take(net)[1].ravel(), [4, 5])


@pytest.mark.parametrize(
    ("data", "labels", "cause"),
    [((4, 1, 3, 2), (4,), "N, 1, 2, 3"), ((4, 1, 2, 3), (4, 2), "one label each"), ((3, 1, 2, 3), (3,), "multiple")],
)
def test_memory_data_checks_shapes(data, labels, cause):
    with pytest.raises(InputError, match=cause):
        source_net("MemoryData", MEMORY).steps[0].layer.set_arrays(np.zeros(data), np.zeros(labels))


def test_constant_dummy_data_is_written_once():
    net = source_net("DummyData", "num: 2 channels: [1, 3] height: 1 width: 2 data_filler { value: 7 }")
    net.blobs["x"].data[...] = 5
    x, label = take(net)
    assert_array_equal(x, np.full((2, 1, 1, 2), 5))
    assert_array_equal(label, np.full((2, 3, 1, 2), 7))


def test_random_dummy_data_is_drawn_for_each_pass_and_top(device, monkeypatch):
    net = source_net("DummyData", RANDOM)
    x, other = take(net, 2)
    assert (x.mean(), x.std()) == pytest.approx((1, 2), abs=0.08)
    assert np.abs(np.corrcoef([x[:100].ravel(), x[100:].ravel(), other[:100].ravel()]) - np.eye(3)).max() < 0.06
    monkeypatch.setenv("ISOBREW_DEVICE", "reference")
    net = source_net("DummyData", RANDOM)
    net.seek(1)
    assert_same_bits(take(net)[0], x[100:])


def test_dummy_data_mixes_fillers():
    x, label = take(source_net("DummyData", RANDOM + " data_filler { value: 3 }"))
    assert x.std() > 1
    assert_array_equal(label, np.full((100, 50), 3))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [("", "give shape once"), ("num: 1 shape {}", "not both"), ('shape {} data_filler { type: "odd" }', "odd")],
)
def test_bad_dummy_data(settings, cause):
    with pytest.raises(ModelError, match=cause):
        source_net("DummyData", settings)


def test_hdf5_output_appends_each_pass():
    images = noise(6, 2, 3, 4)
    text = source_layer("HDF5Data", write_hdf5(images) + " batch_size: 2")
    text += 'layer { name: "o" type: "HDF5Output" bottom: "x" bottom: "label" hdf5_output_param { file_name: "o.h5" } }'
    Path("o.h5").write_text("earlier")
    net = build(text)
    assert Path("o.h5").read_text() == "earlier"
    take(net, 3)
    with h5py.File("o.h5") as file:
        assert_array_equal(file["data"][()], images.astype(np.float32), strict=True)
        assert_array_equal(file["label"][()], np.arange(6).reshape(6, 1, 1, 1))
    with pytest.raises(ModelError, match="folder is missing"):
        build(text.replace("o.h5", "gone/o.h5"))


class Gain(UserLayer):
    def __init__(self):
        self.backward_calls = []

    def setup(self, bottom, top):
        self.blobs.add_blob(3)
        self.blobs[0].data[...] = float(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        self.backward_calls.append(propagate_down)
        self.blobs[0].diff[...] += top[0].diff * bottom[0].data


class Broken(UserLayer):
    def __init__(self, spec):
        super().__init__(spec)
        self.key = spec.name

    def forward(self, bottom, top):
        raise KeyError(self.key)


def python_net(name, extra="", module=__name__):
    settings = f'python_param {{ module: "{module}" layer: "{name}" param_str: "2" }}'
    return build(f'{INPUT} layer {{ name: "mine" type: "Python" bottom: "x" top: "y" {settings} {extra} }}', pb.TEST)


@pytest.mark.parametrize("is_loss", [False, True])
def test_a_python_layer_learns_where_the_net_asks(is_loss):
    net = python_net("Gain", "loss_weight: 3" * is_loss)
    net.blobs["x"].data[...] = 1, 2, 3
    net.forward()
    net.backward()
    instance = net.steps[1].layer.instance
    assert (instance.phase, str(instance.phase), instance.type, instance.param_str_) == (1, "TEST", "Python", "2")
    assert_array_equal(net.blobs["y"].data, [2, 4, 6])
    assert instance.backward_calls == [[False]] * is_loss
    assert_array_equal(net.learnables[0].blob.diff, np.array([3, 6, 9]) * is_loss)


def test_a_python_layers_exception_passes_through_with_a_note():
    with pytest.raises(KeyError, match="mine") as caught:
        python_net("Broken").forward()
    assert caught.traceback[-1].path == Path(__file__)
    assert caught.value.__notes__ == ['in forward of the Python layer "mine"']


def test_python_layers_that_cannot_be_found(tmp_path, monkeypatch):
    with pytest.raises(ModelError, match=r'no Python module "gone.away".*PYTHONPATH'):
        python_net("Gain", module="gone.away")
    with pytest.raises(ModelError, match='no class "Gone"'):
        python_net("Gone")
    with pytest.raises(ModelError, match=r"subclass of caffe\.Layer"):
        python_net("Path")
    Path("needs_more.py").write_text("import a_missing_library")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="a_missing_library"):
        python_net("Gain", module="needs_more")
