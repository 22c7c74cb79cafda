import pytest
from google.protobuf import text_format

from isobrew.errors import ModelError, ModelWarning
from isobrew.frontends.caffe.definitions import parse_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.text import read_solver


def assert_upgrades(old, new):
    assert parse_net(old, "n").net == text_format.Parse(new, pb.NetParameter())


def test_v1_layer():
    assert_upgrades(
        """layers { name: "f" type: INNER_PRODUCT bottom: "x" top: "y" param: "w" blobs_lr: [1, 2] weight_decay: 0
           blob_share_mode: PERMISSIVE max_weight_norm: 3 include { phase: TEST } loss_weight: 2
           blobs { data: 1 } inner_product_param { num_output: 4 } }""",
        """layer { name: "f" type: "InnerProduct" bottom: "x" top: "y" max_weight_norm: 3 include { phase: TEST }
           param { name: "w" lr_mult: 1 decay_mult: 0 share_mode: PERMISSIVE } param { lr_mult: 2 } loss_weight: 2
           blobs { data: 1 } inner_product_param { num_output: 4 } }""",
    )


def test_every_v1_type_has_a_current_name():
    old_names = pb.V1LayerParameter.LayerType.keys()
    net = parse_net("".join(f"layers {{ type: {name} }}" for name in old_names), "n").net
    names = dict(zip(old_names, (layer.type for layer in net.layer), strict=True))
    assert (names["SOFTMAX_LOSS"], names["HDF5_DATA"], names["TANH"]) == ("SoftmaxWithLoss", "HDF5Data", "TanH")


def test_v1_data_layers_move_their_transform():
    assert_upgrades(
        'layers { type: IMAGE_DATA image_data_param { source: "s" scale: 2 mirror: true } }',
        'layer { type: "ImageData" image_data_param { source: "s" } transform_param { scale: 2 mirror: true } }',
    )


def test_v0_layers():
    old = """layers { layer { name: "d" type: "data" source: "s" batchsize: 2 cropsize: 3 } top: "x" }
        layers { layer { name: "p" type: "padding" pad: 2 } bottom: "x" top: "p" }
        layers { layer { name: "c" type: "conv" kernelsize: 3 biasterm: false blobs_lr: 2 } bottom: "p" top: "c" }
        layers { layer { name: "m" type: "pool" pool: AVE kernelsize: 2 } bottom: "c" top: "p" }
        layers { layer { name: "r" type: "relu" } bottom: "p" top: "p" }"""
    new = """
        layer { name: "d" type: "Data" top: "x" data_param { source: "s" batch_size: 2 }
                transform_param { crop_size: 3 } }
        layer { name: "c" type: "Convolution" bottom: "x" top: "c" param { lr_mult: 2 }
                convolution_param { kernel_size: 3 pad: 2 bias_term: false } }
        layer { name: "m" type: "Pooling" bottom: "c" top: "p" pooling_param { pool: AVE kernel_size: 2 } }
        layer { name: "r" type: "ReLU" bottom: "p" top: "p" }"""
    assert_upgrades(old, new)
    assert parse_net(old, "n").lines == (1, 3, 4, 5)


def test_v0_setting_of_another_type_warns():
    with pytest.warns(ModelWarning, match='a relu layer ignores "stride"'):
        parse_net('layers { layer { type: "relu" stride: 2 } }', "n")


@pytest.mark.parametrize(
    "shapes",
    ["input_dim: [1, 2, 3, 4, 5, 6, 7, 8]", "input_shape { dim: [1, 2, 3, 4] } input_shape { dim: [5, 6, 7, 8] }"],
)
def test_inputs_become_the_first_layer(shapes):
    assert_upgrades(
        f'layer {{ name: "a" }} input: ["x", "y"] {shapes}',
        """layer { name: "input" type: "Input" top: ["x", "y"]
                   input_param { shape { dim: [1, 2, 3, 4] } shape { dim: [5, 6, 7, 8] } } } layer { name: "a" }""",
    )


def test_surplus_input_dims_warn():
    with pytest.warns(ModelWarning, match="the rest are ignored"):
        net = parse_net('input: "x" input_dim: [1, 2, 3, 4, 5]', "n").net
    assert net.layer[0].input_param.shape[0].dim == [1, 2, 3, 4]


def test_batch_norm_statistics_are_not_learned():
    frozen = "lr_mult: 0 decay_mult: 0"
    assert_upgrades(
        'layer { type: "BatchNorm" param { name: "mean" lr_mult: 1 } param { } param { } }',
        f'layer {{ type: "BatchNorm" param {{ name: "mean" {frozen} }} param {{ {frozen} }} param {{ {frozen} }} }}',
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("layer { } layers { }", 'mixes "layer" with the older "layers"'),
        ('input: "x" input_dim: [1, 2]', "input_dim must be given 4"),
        ('\nlayers { layer { name: "a" type: "warp" } }', 'n:2: layer "a": unknown V0 layer type "warp"'),
        ('layers { layer { type: "relu" } } layers { type: RELU }', "mixes the formats"),
        ('layers { layer { type: "padding" } }', "one bottom and one top"),
        (
            'layers { layer { type: "padding" } bottom: "x" top: "p" } layers { layer { type: "relu" } bottom: "p" }',
            "only a conv or pool layer",
        ),
    ],
)
def test_nets_that_cannot_be_upgraded(text, complaint):
    with pytest.raises(ModelError, match=complaint):
        parse_net(text, "n")


def test_solver_type(tmp_path):
    path = tmp_path / "solver.prototxt"
    path.write_text("solver_type: RMSPROP")
    assert read_solver(path) == pb.SolverParameter(type="RMSProp")
    path.write_text('solver_type: ADAM type: "Adam"')
    with pytest.raises(ModelError, match="both"):
        read_solver(path)
