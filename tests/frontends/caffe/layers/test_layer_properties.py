"""What a layer class states about itself, as the tools that ask see it."""

import numpy as np
import pytest
from layer_support import Case, build

from caffe import coord_map, draw
from caffe import layers as L
from isobrew.audit.forks import forks_needed
from isobrew.frontends.caffe.definitions import parse_net
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES, register


def test_a_type_is_not_replaced_in_silence():
    built_in = LAYER_TYPES["ReLU"]
    with pytest.raises(ValueError, match='"ReLU" is registered already'):
        register("Fresh", "ReLU")(LAYER_TYPES["TanH"])
    assert LAYER_TYPES["ReLU"] is built_in
    assert "Fresh" not in LAYER_TYPES


def test_a_type_names_a_fork_if_and_only_if_it_lies_among_the_forks():
    for name, layer_type in LAYER_TYPES.items():
        assert (".forks." in layer_type.__module__) == (layer_type.fork not in (None, Fork.MASTER)), name
    assert sum(layer_type.fork is None for layer_type in LAYER_TYPES.values()) == 59


def test_a_subclass_has_a_fork_of_its_own():
    assert forks_needed('type: "Normalize" type: "NormalizeBBox" type: "Convolution" ceil_mode: true') == {
        "SSD (weiliu89/caffe)": ["Normalize"],
        "BVLC's pull request 3057": ["ceil_mode"],
        "OpenCV's DNN module": ["NormalizeBBox"],
    }


@pytest.mark.parametrize("kind", ["Convolution", "DepthwiseConvolution", "ConvolutionDepthwise"])
def test_every_convolution_has_a_coordinate_map_and_a_color(kind):
    found = coord_map.coord_map(getattr(L, kind)(L.Input(), convolution_param={"kernel_size": 5, "stride": 2}).fn)
    assert found == (1, [0.5], [-1])
    assert draw.choose_color_by_layertype(kind) == "#FF5050"


def test_only_a_concat_of_channels_keeps_positions():
    x = L.Input()
    assert coord_map.coord_map(L.Concat(x, x).fn) == (None, 1, 0)
    with pytest.raises(coord_map.UndefinedMapException, match="Concat"):
        coord_map.coord_map(L.Concat(x, x, axis=2).fn)


def test_crops_are_aligned_exactly_through_a_stride_of_three():
    net = parse_net(
        """align_crops: true input: "x" input_shape { dim: [1, 1, 30, 30] }
        layer { type: "Pooling" bottom: "x" top: "a" pooling_param { kernel_size: 3 stride: 3 pad_h: 2 pad_w: 1 } }
        layer { type: "Mish" bottom: "a" top: "b" }
        layer { type: "Deconvolution" bottom: "b" top: "c" convolution_param { kernel_size: 5 stride: 3 } }
        layer { type: "Crop" bottom: "c" bottom: "x" top: "y" }""",
        "net",
    ).net
    assert list(net.layer[-1].crop_param.offset) == [3, 2]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ReLU", ""),
        ("ReLU", "relu_param { negative_slope: 0.1 }"),
        ("ReLU6", ""),
        ("ReLU6", "relu6_param { min_value: -1 }"),
        ("Softmax", ""),
        ("Softmax", "softmax_param { log_softmax: true }"),
        ("Power", "power_param { power: 2 }"),
        ("Power", "power_param { power: 3 }"),
        ("Flatten", ""),
    ],
)
def test_a_layer_knows_whether_it_may_give_negative_numbers(kind, settings):
    x = np.linspace(-2, 2, 6).reshape(2, 3)
    net = build(Case(kind, settings, [x]))
    (step,) = (step for step in net.steps if step.layer.name == "subject")
    step.bottoms[0].data[...] = x
    net.forward()
    (y,) = step.tops
    assert step.layer.may_be_negative(True, []) == (y.storage.peek(y.shape) < 0).any()
