"""One name, two layers: the first line, what a net and its weights show, and the warning where neither tells."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import caffe
import isobrew
from caffe.proto import caffe_pb2
from isobrew import ModelWarning
from isobrew.frontends.caffe.definitions import parse_net

pytestmark = pytest.mark.filterwarnings("error::isobrew.ModelWarning")

INPUT = 'input: "x" input_shape { dim: [1, 2, 2, 2] }\n'
NORMALIZE = INPUT + 'layer { name: "n" type: "Normalize" bottom: "x" top: "y" %s }\n'
LOSS = INPUT + (
    'input: "t" input_shape { dim: [1, 2, 2, 2] }\n'
    'layer { name: "l" type: "SigmoidCrossEntropyLoss" bottom: "x" bottom: "t" top: "y" }\n'
)
CROP = """input: "x" input_shape { dim: [1, 1, 9, 9] }
layer { type: "Convolution" bottom: "x" top: "a" convolution_param { num_output: 1 kernel_size: 1 pad: 2 } }
layer { type: "Crop" bottom: "a" bottom: "x" top: "y" }"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text, name="net.prototxt"):
    Path(name).write_bytes(text.encode())
    return name


def learns_a_scale(text, **options):
    return "n" in caffe.Net(write(text), caffe.TEST, **options).params


@pytest.mark.parametrize("line", ["# fork: happynear\n", "\ufeff#Fork:HappyNear \r\n", "\n ## fork : happynear\n"])
def test_the_first_line_as_people_type_it(line):
    assert not learns_a_scale(line + NORMALIZE % "")


@pytest.mark.parametrize(
    ("text", "is_ssds"),
    [
        ("# fork: ssd\n" + NORMALIZE % "", True),
        (NORMALIZE % "param { lr_mult: 1 }", True),
        ("# fork: happynear\n" + NORMALIZE % "norm_param { }", True),
        (NORMALIZE % "" + 'layer { name: "p" type: "Permute" bottom: "y" top: "z" }', True),
        ("# fork: ssd\n" + NORMALIZE % "normalize_param { }", False),
        (NORMALIZE % "" + 'layer { name: "f" type: "Flip" bottom: "y" top: "z" }', False),
    ],
)
def test_a_layers_fields_come_first_and_then_its_net(text, is_ssds):
    assert learns_a_scale(text) == is_ssds


def test_a_bare_normalize_warns_unless_its_weights_tell():
    with pytest.warns(ModelWarning, match='net.prototxt:2: layer "n": .*"# fork: happynear" .*"# fork: ssd"'):
        assert learns_a_scale(NORMALIZE % "")
    x = np.arange(1, 9, dtype=np.float32).reshape(1, 2, 2, 2)
    for fork, axes in ("ssd", None), ("happynear", 1):
        caffe.Net(write(f"# fork: {fork}\n" + NORMALIZE % ""), caffe.TEST).save("weights")
        assert learns_a_scale(NORMALIZE % "", weights="weights") == (fork == "ssd")
        y = isobrew.load("net.prototxt", "weights")(x)["y"]
        np.testing.assert_allclose(y, x / np.sqrt((x * x).sum(axes, keepdims=True)), rtol=1e-5)


def test_an_unknown_name_is_still_a_comment():
    with pytest.warns(ModelWarning, match='unknown fork "happyneer" .*did you mean "happynear"'):
        assert learns_a_scale("# fork: happyneer\n" + NORMALIZE % "norm_param { }")


def loss(net):
    return float(net.forward(x=np.zeros((1, 2, 2, 2)), t=np.eye(8)[0].reshape(1, 2, 2, 2))["y"]) / np.log(2)


def test_heds_loss_is_taken_when_named_and_suspected_beside_its_crops():
    assert loss(caffe.Net(write(LOSS), caffe.TRAIN)) == pytest.approx(8)
    assert loss(caffe.Net(write("# fork: hed\n" + LOSS), caffe.TRAIN)) == pytest.approx(2 * 7 / 8)
    with pytest.warns(ModelWarning, match='"# fork: hed" .*"# fork: bvlc"'):
        assert loss(caffe.Net(write("align_crops: true\n" + LOSS), caffe.TRAIN)) == pytest.approx(8)


def test_a_solvers_first_line_serves_its_nets():
    solver = caffe.get_solver(write(f'# fork: hed\nlr_policy: "fixed" net_param {{ {LOSS} }}', "solver.prototxt"))
    assert loss(solver.net) == pytest.approx(2 * 7 / 8)


@pytest.mark.parametrize(
    ("start", "offsets"),
    [("# fork: hed\n", [2, 2]), ("# fork: bvlc\n", []), ("# fork: hed\nalign_crops: false\n", [])],
)
def test_the_fork_says_how_to_crop(start, offsets):
    assert list(parse_net(start + CROP, "net").net.layer[-1].crop_param.offset) == offsets


def test_upgrading_keeps_the_line():
    write("# fork: happynear\n" + NORMALIZE % "", "old")
    subprocess.run([sys.executable, "-m", "isobrew", "upgrade_net_proto_text", "old", "new"], check=True)
    assert not learns_a_scale(Path("new").read_text("utf-8"))


def test_fields_that_forks_type_otherwise_keep_their_first_form_for_scripts():
    layer = caffe_pb2.LayerParameter(upsample_param={"scale": 2})
    layer.transform_param.resize_param.height = 3
    assert "scale: 2\n" in str(layer)
    text = """layer {
        transform_param { resize_param { height: 1 } resize_param { height: 2 } } upsample_param { scale: 1.5 } }"""
    first, second = parse_net(text * 2, "net").net.layer
    assert first == second
    assert (first.transform_param.resize_param.height, first.upsample_param.real_scale) == (1, 1.5)
    assert [each.height for each in first.transform_param.further_resize_param] == [2]
