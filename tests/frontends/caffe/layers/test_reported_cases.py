"""Small inputs that Caffe or its importers got wrong, each from a public bug report."""

import numpy as np
import pytest
from layer_support import Case, apply, build, input_layer, net_from, run_pass
from support import assert_same_bits, digest

from isobrew.errors import ModelError, ModelWarning
from isobrew.ir.scalar import FLOAT_MAX


def layer(kind, bottom, top, settings=""):
    return f'layer {{ name: "{kind}/{top}" type: "{kind}" bottom: "{bottom}" top: "{top}" {settings} }}\n'


def convolution(bottom, top, settings):
    return layer("Convolution", bottom, top, f'convolution_param {{ {settings} weight_filler {{ type: "msra" }} }}')


def forward(layers, x, device):
    net = net_from("force_backward: true\n" + input_layer("x", np.shape(x)) + layers, device, "TEST")
    net.blobs["x"].data[...] = x
    net.forward()
    return net


def forward_only(case, device, params=()):
    return run_pass(build(case, device), case.bottoms, params).tops[0]


def mobile_block(engine="DEFAULT"):
    return (
        convolution("x", "a", f"num_output: 16 kernel_size: 3 pad: 1 group: 16 engine: {engine}")
        + layer("ReLU", "a", "a", f"relu_param {{ engine: {engine} }}")
        + convolution("a", "y", f"num_output: 8 kernel_size: 1 engine: {engine}")
    )


IMAGE = np.random.default_rng(0).standard_normal((1, 16, 7, 7), np.float32)


def test_grouped_and_pointwise_convolutions_repeat_their_bits_under_every_engine(device):
    digests = set()
    for engine in "DEFAULT", "CAFFE", "CUDNN":
        net = forward(mobile_block(engine), IMAGE, device)
        for _ in range(100):
            net.forward()
            digests.add(digest(net.blobs["y"].data))
    assert digests == {digest(forward(mobile_block(), IMAGE, "reference").blobs["y"].data)}


def test_an_image_has_the_same_bits_anywhere_in_any_batch(device):
    rows = [row for n in (1, 2, 3, 28) for row in forward(mobile_block(), IMAGE.repeat(n, 0), device).blobs["y"].data]
    assert len(set(map(digest, rows))) == 1


def test_fusion_destroys_no_named_blob(device):
    net = forward(convolution("x", "c", "num_output: 8 kernel_size: 1") + layer("ReLU", "c", "r"), IMAGE, device)
    assert net.blobs["c"].data.min() < 0
    assert_same_bits(net.blobs["r"].data, net.blobs["c"].data.clip(0))


@pytest.mark.parametrize(("power", "x", "expected"), [(2, -0.631958, 0.399371), (3, -2, -8), (0.5, -2, np.nan)])
def test_powers_of_negative_numbers(power, x, expected, device):
    net = forward(
        layer("Scale", "x", "s") + layer("Power", "s", "y", f"power_param {{ power: {power} }}"), [[x]], device
    )
    np.testing.assert_allclose(net.blobs["y"].data, expected, rtol=1e-6)


def test_a_cube_has_gradient_zero_at_zero(device):
    assert apply(Case("Power", "power_param { power: 3 }", [np.zeros(1)]), device).bottom_diffs[0] == 0


def test_absval_has_gradient_zero_at_zero(device):
    assert apply(Case("AbsVal", "", [np.array([-2.0, 0, 2])]), device).bottom_diffs[0].tolist() == [-1, 0, 1]


def test_a_layer_in_place_leaves_the_gradient_before_it_right(device):
    net = forward(layer("Sigmoid", "x", "y") + layer("Power", "y", "y", "power_param { scale: 2 }"), [0], device)
    net.blobs["y"].diff[...] = 1
    net.backward()
    assert net.blobs["x"].diff == 0.5


@pytest.mark.parametrize("eps", [float(np.float32(1e-5)), 1e-10, 0])
def test_batch_norm_uses_exactly_its_eps(eps, device):
    case = Case("BatchNorm", f"batch_norm_param {{ eps: {eps!r} }}", [np.ones((1, 1))], phase="TEST")
    expected = 1 / np.sqrt(np.float32(1e-10) + np.float32(eps))
    assert_same_bits(forward_only(case, device, [[0], [1e-10], [1]]).item(), expected)


def test_batch_norm_does_not_clamp_a_negative_variance(device):
    case = Case("BatchNorm", "", [np.full((1, 1), 1e-5)], phase="TEST")
    np.testing.assert_allclose(forward_only(case, device, [[0], [-9.9998997e-06], [1]]), 0.999778, rtol=1e-6)


def test_an_average_counts_padding_but_not_overhang(device):
    case = Case("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }", [np.ones((1, 1, 4, 4))])
    assert_same_bits(forward_only(case, device)[0, 0].diagonal(), [4 / 9, 1, 1 / 4])


@pytest.mark.parametrize(("method", "outside"), [("MAX", -FLOAT_MAX), ("AVE", np.nan)])
def test_windows_outside_the_image_keep_caffes_shape_and_values_and_warn(method, outside, device):
    x = np.arange(36.0).reshape(1, 1, 6, 6)
    with pytest.warns(ModelWarning, match='"subject".*outside the image') as caught:
        y = forward_only(Case("Pooling", f"pooling_param {{ pool: {method} kernel_size: 1 stride: 2 }}", [x]), device)
    assert len(caught) == 1
    assert_same_bits(y[0, 0], np.pad(x[0, 0, ::2, ::2], (0, 1), constant_values=outside))


@pytest.mark.parametrize(("rounding", "width"), [("", 57), ("ceil_mode: false", 56), ("round_mode: FLOOR", 56)])
def test_pooling_can_round_down(rounding, width, device):
    case = Case(
        "Pooling", f"pooling_param {{ kernel_size: 3 stride: 2 pad: 1 {rounding} }}", [np.ones((1, 1, 112, 112))]
    )
    np.testing.assert_array_equal(forward_only(case, device), np.ones((1, 1, width, width), np.float32), strict=True)


def test_a_kernel_larger_than_its_input_is_refused(device):
    with pytest.raises(ModelError, match=r'"subject".*does not fit'):
        build(Case("Convolution", "convolution_param { num_output: 1 kernel_size: 3 }", [(1, 1, 2, 2)]), device)


def test_a_kernel_larger_than_its_input_is_refused_at_any_stride():
    with pytest.raises(ModelError, match="does not fit"):
        build(Case("Convolution", "convolution_param { num_output: 1 kernel_size: 3 stride: 2 }", [(1, 1, 2, 2)]))


def test_a_product_has_a_gradient_where_a_factor_is_zero():
    case = Case("Eltwise", "eltwise_param { operation: PROD stable_prod_grad: false }", [np.zeros(1), np.full(1, 3.0)])
    assert np.concatenate(apply(case).bottom_diffs).tolist() == [3, 0]


def test_scale_adds_to_its_diff_at_batch_size_one():
    net = forward(layer("Scale", "x", "y"), [[2, 3]], "cpu")
    net.blobs["y"].diff[...] = 1
    net.backward()
    net.backward()
    assert net.steps[-1].layer.blobs[0].diff.tolist() == [4, 6]
