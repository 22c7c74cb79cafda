"""caffe.model_libs, and what SSD and RefineDet add to NetSpec."""

import copy
import math

import pytest

import caffe
from caffe import layers as L
from caffe import model_libs as libs
from isobrew import ModelError


def start(size):
    net = caffe.NetSpec()
    net.data = L.Input(shape={"dim": [1, 3, size, size]})
    return net


def built(spec, folder):
    (folder / "net.prototxt").write_text(str(spec.to_proto()))
    return caffe.Net(str(folder / "net.prototxt"), caffe.TEST)


def layers_of(spec):
    return {layer.name: layer for layer in spec.to_proto().layer}


def test_import_star_gives_the_scripts_their_modules():
    exec("from caffe.model_libs import *", names := {})
    assert names["L"] is L
    assert {"P", "os", "caffe", "caffe_pb2", "make_if_not_exist", "UnpackVariable"} <= names.keys()


def test_netspec_lists_and_updates_its_tops():
    net = start(8)
    net.conv = L.Convolution(net.data, num_output=1)
    net.update("conv", {"num_output": 2, "dilation": 3})
    assert (net.keys(), net.vals()) == (["data", "conv"], [net.data, net.conv])
    net.update = L.Silence(net.conv)  # a top may still have such a name
    found = layers_of(net)
    assert (found["conv"].convolution_param.num_output, found["conv"].convolution_param.dilation) == (2, [3])
    assert not found["update"].top


@pytest.mark.parametrize(
    ("body", "settings", "size", "top", "shape", "weights"),
    [
        (libs.VGGNetBody, {}, 224, "fc7", (1, 4096), 134_260_544),  # VGG-16's 138,357,544 less its last layer
        (libs.ResNet101Body, {}, 224, "pool5", (1, 2048, 1, 1), 42_500_160),
        (libs.ResNet152Body, {"use_dilation_conv5": True}, 224, "res5c", (1, 2048, 14, 14), 58_143_808),
        (libs.InceptionV3Body, {}, 299, "mixed_10/join", (1, 2048, 8, 8), 21_768_352),
    ],
)
def test_backbones_have_their_published_sizes(body, settings, size, top, shape, weights, tmp_path):
    net = built(body(start(size), "data", **settings), tmp_path)
    learned = [blob for layer in net.layers if layer.type != "BatchNorm" for blob in layer.blobs]
    assert (tuple(net.blobs[top].shape), sum(math.prod(blob.shape) for blob in learned)) == (shape, weights)


@pytest.mark.parametrize(
    ("body", "first", "priors"), [(libs.VGGNetBody, "conv4_3", 8732), (libs.ZFNetBody, "conv2", 8966)]
)
def test_ssd300_has_its_number_of_priors(body, first, priors, tmp_path):
    """ZFNet's fc7 is 20 by 20, and VGG's 19 by 19."""
    net = body(start(300), "data", fully_conv=True, reduced=True, dilated=True, freeze_layers=[first])
    for stage, pad, stride in (6, 1, 2), (7, 1, 2), (8, 0, 1), (9, 0, 1):
        libs.ConvBNLayer(net, net.keys()[-1], f"conv{stage}", False, True, 256, 3, pad, stride)
    libs.CreateMultiBoxHead(
        net, num_classes=21, from_layers=[first, "fc7", "conv6", "conv7", "conv8", "conv9"], use_batchnorm=False,
        min_sizes=[30] * 6, max_sizes=[60] * 6, aspect_ratios=[2, *[[2, 3]] * 3, 2, 2], normalizations=[20, *[-1] * 5],
    )  # fmt: skip
    blobs = built(net, tmp_path).blobs
    assert [blobs[f"mbox_{kind}"].count for kind in ("loc", "conf", "priorbox")] == [priors * k for k in (4, 21, 8)]
    assert [param.lr_mult for param in layers_of(net)[first].param] == [0, 0]


def test_refinedets_head_has_two_stages_and_its_own_batch_norm(tmp_path):
    net = start(8)
    libs.ConvBNLayer(net, "data", "a", True, True, 4, 3, 1, 2)
    libs.ConvBNLayer(net, "a", "b", True, True, 4, 3, 1, 2, eps=0.5)
    libs.DeconvBNLayer(net, "b", "up", False, False, 4, 2, 0, 2)
    libs.EltwiseLayer(net, ["a", "up"], "sum")
    assert layers_of(net)["a_bn"].batch_norm_param.eps == pytest.approx(1e-3)
    libs.CreateRefineDetHead(net, num_classes=5, from_layers=["a"], from_layers2=["sum"], min_sizes=[2])
    blobs, found = built(net, tmp_path).blobs, layers_of(net)
    assert [blobs[name].count for name in net.keys() if name[:4] in ("arm_", "odm_")] == [64, 32, 128, 64, 80]  # noqa: SIM118
    assert [found[name].batch_norm_param.eps for name in ("a_bn", "b_bn")] == pytest.approx([1e-5, 0.5])


def test_the_data_layer_and_towers_leave_their_arguments_alone():
    net, tower = caffe.NetSpec(), [{"name": "conv", "num_output": 2, "kernel_size": 3, "pad": [0, 1], "stride": 1}]
    net.data, net.label = libs.CreateAnnotatedDataLayer("db", train=False, batch_sampler=[{}, {"max_trials": 5}])
    libs.InceptionTower(net, "data", "t", given := copy.deepcopy(tower))
    data, conv = (layers_of(net)[name] for name in ("data", "t/conv"))
    assert [sampler.max_trials for sampler in data.annotated_data_param.batch_sampler] == [100, 5]
    assert (data.include[0].phase, data.data_param.backend) == (caffe.TEST, caffe.params.Data.LMDB)
    assert (conv.convolution_param.pad_h, conv.convolution_param.pad_w, given) == (0, 1, tower)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_classes": 0}, "num_classes must be given"),
        ({"steps": [1, 2]}, "steps has 2 entries for 1 from_layers"),
        ({"max_sizes": [[1, 2]]}, "differ in length"),
        ({"from_layers": ["conv"]}, 'no top "conv"'),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ModelError, match=message):
        libs.CreateMultiBoxHead(start(8), **{"num_classes": 2, "from_layers": ["data"], "min_sizes": [1]} | settings)
