"""The log, attributes, modules and stored diffs. Expected values are those of BVLC Caffe 1.0."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pycaffe_support import NET, in_own_folder, make_net, noise  # noqa: F401

import caffe
import isobrew
from caffe.proto import caffe_pb2
from isobrew.errors import ModelError
from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.net.weights import weights_digest

SHARING = """force_backward: true
layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [2, 3] } } }
layer { name: "f" type: "InnerProduct" bottom: "x" top: "f" param { name: "w" } inner_product_param { num_output: 3 } }
layer { name: "r" type: "ReLU" bottom: "f" top: "f" }
layer { name: "g" type: "InnerProduct" bottom: "f" top: "g" param { name: "w" } inner_product_param { num_output: 3 } }
layer { name: "sum" type: "Reduction" bottom: "g" top: "sum" loss_weight: 0.25 }
"""
PYTHON = f"""layer {{ name: "py" type: "Python" bottom: "y" top: "z" loss_weight: 1
  python_param {{ module: "{__name__}" layer: "Twice" }} }}"""
LIKELY = "net solver layer blob step steps params type name path index named batch_size device storage engine model"


@pytest.fixture
def logged(monkeypatch, capsys):
    monkeypatch.setattr(log, "SETTINGS", log.Settings(level=0))
    return lambda: [line.split("] ", 1)[-1] for line in capsys.readouterr().err.splitlines()]


def test_the_set_up_lines(logged):
    make_net(SHARING)
    lines = logged()
    assert lines[:4] == ["Initializing net from parameters: ", "force_backward: true", "state {", "  phase: TEST"]
    assert "; ".join(lines[lines.index("Creating layer r") - 2 :]) == (
        "Top shape: 2 3 (6); Memory required for data: 48; "
        "Creating layer r; Creating Layer r; r <- f; r -> f (in-place); Setting up r; "
        "Top shape: 2 3 (6); Memory required for data: 72; "
        "Creating layer g; Creating Layer g; g <- f; g -> g; Setting up g; "
        "Top shape: 2 3 (6); Memory required for data: 96; Sharing parameters 'w' owned by layer 'f', param index 0; "
        "Creating layer sum; Creating Layer sum; sum <- g; sum -> sum; Setting up sum; "
        "Top shape: (1);     with loss weight 0.25; Memory required for data: 100; "
        "sum needs backward computation.; g needs backward computation.; r needs backward computation.; "
        "f needs backward computation.; x does not need backward computation.; "
        "This network produces output sum; Network initialization done."
    )


def test_the_lines_reach_the_layer_at_fault(logged):
    with pytest.raises(ModelError):
        make_net(NET + 'layer { name: "add" type: "Eltwise" bottom: "y" bottom: "data" top: "z" }')
    lines = logged()
    assert "Top shape: 3 2 (6)" in lines
    assert lines[-1] == "add -> z"


def test_only_pycaffe_tells_of_ignored_layers(logged):
    make_net(NET + 'layer { name: "more" type: "ReLU" bottom: "y" top: "y" }')
    Path("net.prototxt").write_text(NET)
    caffe.Net("net.prototxt", "net.caffemodel", caffe.TEST)
    assert logged()[-1] == "Ignoring source layer more"
    isobrew.load("net.prototxt", "net.caffemodel")
    assert logged() == []


def test_a_solver_needs_its_policy_only_to_update():
    make_net(SHARING)
    Path("solver").write_text('net: "net.prototxt" base_lr: 0.1')
    solver = caffe.SGDSolver("solver")
    solver.step(0)
    assert solver.net.forward()["sum"] == 0
    for update in (lambda: solver.step(1), solver.apply_update):
        with pytest.raises(ModelError, match=r"^solver: it has no lr_policy"):
            update()
    solver.param.lr_policy = "fixed"
    solver.step(1)
    assert solver.iter == 1


@pytest.mark.parametrize("field", ["diff", "double_diff"])
@pytest.mark.parametrize("version", [0, 1, 2])
def test_stored_diffs_load(version, field):
    net, diff = make_net(), noise(2, 12)
    weights = {
        "num": 1,
        "channels": 1,
        "height": 2,
        "width": 12,
        "double_data": range(24),
        field: diff.ravel().tolist(),
    }
    layer = {"name": "fc", "blobs": [weights, {"shape": {"dim": [2]}, "data": [1, 2]}]}

    def store():
        forms = {"layers": [{"layer": layer}]}, {"layers": [layer]}, {"layer": [layer]}
        Path("stored").write_bytes(caffe_pb2.NetParameter(**forms[version]).SerializeToString())

    store()
    net.params["fc"][1].diff[...] = 7
    net.copy_from("stored")
    np.testing.assert_array_equal(net.params["fc"][0].diff, diff)
    assert net.params["fc"][1].diff.tolist() == [7, 7]
    weights[field] = [1]
    store()
    with pytest.raises(ModelError, match="a diff of 1"):
        net.copy_from("stored")


class Twice(caffe.Layer):
    def reshape(self, bottom, top):
        if not self.blobs:
            self.blobs.add_blob(1)
            self.blobs[0].data[...] = 2
        shape = bottom[0].shape
        shape.append(1)
        top[0].reshape(*shape)
        top[0].storage = top[0].device = None

    def forward(self, bottom, top):
        top[0].data[..., 0] = self.blobs[0].data * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += 1


def test_scripts_may_set_any_attribute():
    make_net(NET + PYTHON)
    Path("solver").write_text('net: "net.prototxt" lr_policy: "fixed" base_lr: 0.5')
    solver = caffe.SGDSolver("solver")
    net = solver.net
    for target in solver, net, net.layers[2], net.blobs["data"], net.params["fc"][0]:
        for name in ("lr", *(prefix + word for word in LIKELY.split() for prefix in ("", "_"))):
            if name not in ("net", "step", "params", "type"):  # Caffe's own
                setattr(target, name, "mine")
                assert getattr(target, name) == "mine"
    out = net.forward_all(["y"], data=noise(4, 3, 6, 6))
    np.testing.assert_array_equal(out["z"][..., 0], 2 * out["y"])
    solver.step(1)
    assert net.params["py"][0].data == 1.5
    net.layers[2].reshape([], [])
    solver.snapshot()


def test_a_shape_is_a_copy_that_is_a_tuple_and_can_be_changed():
    blob = make_net().blobs["y"]
    shape = blob.shape
    shape[0] = 5
    assert (blob.shape, shape) == ((3, 2), (5, 2))
    assert np.zeros(shape).shape == (5, 2) and isinstance(shape, tuple)
    blob.reshape(*shape)
    assert blob.data.shape == blob.shape
    assert (blob.shape != (5, 2), blob.shape[1:] != (3,)) == (False, True)
    assert ((1,) + blob.shape[1:], blob.shape + (1,)) == ((1, 2), (5, 2, 1))  # noqa: RUF005
    assert "%d by %d" % blob.shape == "5 by 2"  # noqa: UP031
    assert {(5, 2): "found"}[blob.shape] == "found"


def test_import_makes_caffes_modules_reachable():
    code = """import caffe, PIL, google, urllib
PIL.Image.open, google.protobuf.text_format.Merge, urllib.request.urlretrieve, caffe.pycaffe.np.zeros
caffe.io.skimage.io.imread, caffe.io.skimage.transform.rescale
from caffe import *
ones = io.np.ones((2, 2))
print(io.resize(ones, (3, 3)).shape, io.zoom(ones, 2).shape, net_spec.Top.__name__)
print(proto.caffe_pb2._V1LAYERPARAMETER_LAYERTYPE.values_by_number[4].name)"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["(3, 3) (4, 4) Top", "CONVOLUTION"]


@pytest.mark.parametrize("by_layer", [False, True])
def test_stored_diffs_do_not_reach_training(by_layer):
    aside = 'layer { name: "aside" type: "InnerProduct" bottom: "x" top: "a" inner_product_param { num_output: 1 } }'
    make_net(SHARING.replace("force_backward: true", "") + aside)
    Path("solver").write_text(
        'net: "net.prototxt" lr_policy: "fixed" base_lr: 1 clip_gradients: 0.5 snapshot_diff: true'
    )
    first, second = caffe.SGDSolver("solver"), caffe.SGDSolver("solver")
    for blobs in first.net.params.values():
        blobs[0].diff[...] = 100
    first.snapshot()
    first = caffe.SGDSolver("solver")
    second.restore("solver_iter_0.solverstate")
    assert second.net.params["aside"][0].diff.min() == 100
    for solver in first, second:
        if by_layer:
            solver.net.before_forward(lambda layer: None)
        solver.step(1)
    assert weights_digest(first.net._isobrew_net) == weights_digest(second.net._isobrew_net)


def test_parameters_have_the_very_type_that_scripts_ask_for():
    """Scripts that fold BatchNorm into convolutions skip a layer whose parameters are of any other, even a subclass."""
    net = make_net(NET + PYTHON)
    lists = [*net.params.values(), *(layer.blobs for layer in net.layers), net._blobs]
    assert {type(blobs) for blobs in lists} == {caffe._caffe.BlobVec}
    assert {type(blob) for blobs in lists for blob in blobs} == {caffe._caffe.Blob}
