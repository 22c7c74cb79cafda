"""Forks' types and settings in the `layers` format of 2014."""

import numpy as np
import pytest

import caffe
from isobrew import ModelError
from isobrew.frontends.caffe.definitions import parse_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES


def upgraded(text):
    return parse_net(text, "n").net.layer[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ROI_POOLING roi_pooling_param { pooled_w: 6 }", '"ROIPooling" roi_pooling_param { pooled_w: 6 }'),
        ("INTERP interp_param { zoom_factor: 8 }", '"Interp" interp_param { zoom_factor: 8 }'),
        ("SMOOTH_L1_LOSS", '"SmoothL1Loss"'),
        ("PRELU prelu_param { channel_shared: true }", '"PReLU" prelu_param { channel_shared: true }'),
        ("BN bn_param { bn_mode: INFERENCE }", '"BN" bn_param { bn_mode: INFERENCE }'),
        ("CONVOLUTION convolution_param { hole: 12 }", '"Convolution" convolution_param { dilation: 12 }'),
        ("IM2COL convolution_param { hole_w: 3 hole_h: 2 }", '"Im2col" convolution_param { dilation: [2, 3] }'),
        ("SOFTMAX_LOSS softmaxloss_param { ignore_label: 255 }", '"SoftmaxWithLoss" loss_param { ignore_label: 255 }'),
        (
            "PADDING padding_param { pad_beg: -7 pad_end: -8 }",
            '"Interp" interp_param { zoom_factor: 1 pad_beg: -7 pad_end: -8 }',
        ),
    ],
)
def test_upgrades(old, new):
    assert upgraded(f"layers {{ type: {old} }}") == upgraded(f"layer {{ type: {new} }}")


def test_every_forks_type_and_every_field_has_an_old_spelling():
    names = pb.V1LayerParameter.LayerType.keys()
    found = {upgraded(f"layers {{ type: {name} }}").type.upper() for name in names}
    wanted = {name.upper() for name, layer in LAYER_TYPES.items() if layer.fork not in (None, Fork.OPENCV)}
    assert wanted <= found
    assert {*pb.LayerParameter.DESCRIPTOR.fields_by_name} <= {*pb.V1LayerParameter.DESCRIPTOR.fields_by_name}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("convolution_param { hole: 2 dilation: 2 }", "either dilation or"),
        ("convolution_param { hole_h: 2 }", "both hole_h and hole_w"),
        ('softmaxloss_param { weight_source: "w.txt" }', "weight_source"),
        ("softmaxloss_param { ignore_label: [0, 255] }", "only one ignore_label"),
        ("type: PADDING padding_param { pad_beg: 1 }", "negative pads"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ModelError, match=f'n:2: layer "it": .*{message}'):
        upgraded(f'layers {{ type: RELU }}\nlayers {{ name: "it" {settings} }}')


def test_weights_load_from_a_file_with_a_forks_own_numbers(tmp_path):
    """Type 41 is DeepLab's INTERP, and its field 43 holds the layer's settings."""
    blob = {"num": 1, "channels": 1, "height": 2, "width": 2, "data": [1, 2, 3, 4]}
    layers = [pb.V1LayerParameter(name="conv", type="CONVOLUTION", blobs=[blob]).SerializeToString()]
    layers.append(pb.V1LayerParameter(name="up").SerializeToString() + bytes([5 << 3, 41, 0xDA, 2, 2, 3 << 3, 2]))
    (tmp_path / "w.caffemodel").write_bytes(b"".join(bytes([2 << 3 | 2, len(layer)]) + layer for layer in layers))
    (tmp_path / "n.prototxt").write_text("""input: "x" input_dim: [1, 1, 3, 4]
        layers { name: "conv" type: CONVOLUTION bottom: "x" top: "c" strict_dim: false
                 convolution_param { num_output: 1 kernel_size: 2 hole: 2 bias_term: false } }
        layers { name: "up" type: INTERP bottom: "c" top: "y" interp_param { zoom_factor: 2 } }
        layers { name: "out" type: MAT_WRITE bottom: "y" mat_write_param { prefix: "p" } include { stage: "s" } }""")
    net = caffe.Net(str(tmp_path / "n.prototxt"), caffe.TEST, weights=str(tmp_path / "w.caffemodel"))
    assert net.forward(x=np.arange(12, dtype=np.float32).reshape(1, 1, 3, 4))["y"].tolist() == [[[[68, 73, 78]]]]
