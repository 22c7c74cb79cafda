"""Forks' layers against OpenCV's DNN module where it has them, and otherwise against plain NumPy or small cases."""

import itertools

import numpy as np
import pytest
from layer_support import IMAGES, Case, apply, build, input_layer, net_from, positive, run_pass

from isobrew.errors import InputError, ModelError, ModelWarning

RNG = np.random.default_rng(0)
X = RNG.standard_normal(IMAGES, np.float32)
MAPS = RNG.standard_normal((2, 18, 19, 23), np.float32)
ROIS = np.column_stack([RNG.integers(2, size=60), RNG.uniform(-9, 25, (60, 2)), RNG.uniform(10, 60, (60, 2))])
ROIS = np.vstack([ROIS, [[1, -200, -200, 300, 300], [0, 90, 90, 99, 99], [0, 1, 5, 9, 13]]]).astype(np.float32)


def tops(kind, settings, *bottoms, params=(), **rest):
    return run_pass(build(Case(kind, settings, bottoms, **rest)), bottoms, params).tops


def assert_close(got, expected):
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "settings", "bottoms"),
    [
        ("ROIPooling", "roi_pooling_param { pooled_h: 2 pooled_w: 4 spatial_scale: 0.5 }", [MAPS, ROIS]),
        ("ROIPooling", "roi_pooling_param { pooled_h: 1 pooled_w: 1 }", [MAPS, ROIS]),
        ("PSROIPooling", "psroi_pooling_param { spatial_scale: 0.5 output_dim: 2 group_size: 3 }", [MAPS, ROIS]),
        ("Interp", "interp_param { zoom_factor: 4 }", [X]),
        ("Interp", "interp_param { height: 11 width: 4 }", [X]),
        ("Interp", "interp_param { height: 3 width: 2 }", [X]),
        ("Interp", "interp_param { height: 3 width: 2 }", [X[..., :1, :1]]),
        ("ShuffleChannel", "shuffle_channel_param { group: 3 }", [MAPS]),
        ("ReLU6", "", [X * 5]),
        ("Permute", "permute_param { order: 0 order: 2 order: 3 order: 1 }", [X]),
        ("PriorBox", "prior_box_param { min_size: 4 max_size: 9 aspect_ratio: 2 clip: true variance: 0.2 }", [X, MAPS]),
        ("Pooling", "pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }", [X]),
    ],
)
def test_opencv_agrees(kind, settings, bottoms):
    dnn = pytest.importorskip("cv2").dnn
    if not hasattr(dnn, "readNetFromCaffe"):
        pytest.skip("this OpenCV reads no Caffe models")
    names = [f"x{k}" for k in range(len(bottoms))]
    links = " ".join(f'bottom: "{name}"' for name in names)
    text = "".join(input_layer(name, x.shape) for name, x in zip(names, bottoms, strict=True))
    text += f'layer {{ name: "y" type: "{kind}" {links} top: "y" {settings} }}'
    net = dnn.readNetFromCaffe(np.frombuffer(text.encode(), np.uint8))
    for name, x in zip(names, bottoms, strict=True):
        net.setInput(np.ascontiguousarray(x), name)
    assert_close(tops(kind, settings, *bottoms)[0], net.forward())


def test_roi_pooling_gives_the_gradient_to_the_first_of_equal_maxima():
    x = np.zeros((1, 1, 6, 7))
    x[0, 0, [1, 2], [6, 0]] = 1
    case = Case("ROIPooling", "roi_pooling_param { pooled_h: 1 pooled_w: 1 }", [x, np.array([[0, 0, 0, 6, 5]] * 2)])
    assert np.argwhere(apply(case).bottom_diffs[0] == 2).tolist() == [[0, 0, 1, 6]]


def test_a_region_of_an_image_that_is_not_there_is_refused():
    with pytest.raises(InputError, match=r"image index 2 \(element 5 "):
        tops(
            "ROIPooling",
            "roi_pooling_param { pooled_h: 1 pooled_w: 1 }",
            X,
            np.array([[0, 9, 9, 9, 9], [2, 0, 0, 1, 1]]),
        )


@pytest.mark.parametrize(
    "settings",
    [
        "roi_pooling_param { pooled_h: 3 pooled_w: 3 }",
        "psroi_pooling_param { spatial_scale: 1 output_dim: 2 group_size: 3 }",
    ],
)
def test_no_regions_give_no_rows(settings):
    kind = "PSROIPooling" if settings.startswith("ps") else "ROIPooling"
    found = apply(Case(kind, settings, [MAPS, ROIS[:0]]))
    assert len(found.tops[0]) == 0
    assert not found.bottom_diffs[0].any()


def test_proposal_decodes_clips_zeroes_small_boxes_and_suppresses():
    scores, deltas = np.zeros((1, 2, 1, 4)), np.zeros((1, 4, 1, 4))
    scores[0, 1, 0] = [0.6, 0.5, 0.9, 0.7]  # the anchors are 11 by 22, centred at (8 + 16 * column, 8)
    deltas[0, :, 0, 1] = [-1.25, 0, 0, 0]  # on to the first
    deltas[0, :, 0, 2] = [0, 0, np.log(0.5), 0]  # too narrow
    deltas[0, :, 0, 3] = [0, 0.5, np.log(2), 0]
    settings = "proposal_param { ratio: 2 scale: 1 min_size: 5 }"
    rois, kept = tops("Proposal", settings, scores, deltas, np.array([[28, 60, 1, 2]]), tops=2)
    assert_close(
        rois,
        [[0, 45, 8, 59, 27], [0, 2.5, 0, 13.5, 19], [0, 10.25 - 5.5, 0, 10.25 + 5.5, 19], [0, 37.25, 0, 42.75, 19]],
    )
    assert_close(kept, [0.7, 0.6, 0.5, 0])
    tighter = settings.replace("}", "nms_thresh: 0.6 post_nms_topn: 3 }")
    assert_close(tops("Proposal", tighter, scores, deltas, np.array([[28, 60, 1, 2]]), tops=2)[1], [0.7, 0.6, 0])


def test_interp_crops_then_shrinks_then_zooms():
    ramp = np.add.outer(np.arange(7.0) * 10, np.arange(7.0))[None, None]
    (y,) = tops("Interp", "interp_param { pad_beg: -1 pad_end: -1 shrink_factor: 4 zoom_factor: 3 }", ramp)
    assert_close(y[0, 0], np.add.outer(np.linspace(10, 50, 4), np.linspace(1, 5, 4)))


def test_unpooling_writes_the_last_value_at_each_index():
    x, mask = np.array([[[[1, 2], [3, 4]]]]), np.array([[[[5, 0], [5, 11]]]])
    (y,) = tops("Upsample", "upsample_param { pad_out_h: true }", x, mask)
    assert y[0, 0].tolist() == [[2, 0, 0, 0], [0, 3, 0, 0], [0, 0, 0, 4]]
    with pytest.raises(InputError, match="index 11"):
        tops("Upsample", "upsample_param { upsample_h: 2 upsample_w: 4 }", x, mask)


def normalized(mean, variance, eps):
    return (X - mean.reshape(3, 1, 1)) / np.sqrt(variance.reshape(3, 1, 1) + eps)


def test_the_fields_of_bn_say_which_layer_it_is():
    scale, shift, mean, variance = params = list(positive(4, 1, 3, 1, 1))
    own = X.mean((0, 2, 3), keepdims=True), X.var((0, 2, 3), keepdims=True)
    assert_close(tops("BN", "bn_param { bn_mode: INFERENCE }", X, params=params)[0], scale * X + shift)
    y, *statistics = tops("BN", "bn_param { scale_filler {} }", X, params=params, phase="TEST", tops=3)
    assert_close(y, scale * normalized(*own, 1e-9) + shift)
    assert_close(statistics, own)
    for settings, phase in ("bn_param { frozen: true }", "TRAIN"), ("param {} " * 4, "TEST"):
        assert_close(
            tops("BN", settings, X, params=params, phase=phase)[0], scale * normalized(mean, variance, 1e-5) + shift
        )
    found = apply(Case("BN", "bn_param { momentum: 0.75 eps: 0.1 }", [X]), params=params)
    assert_close(found.tops[0], scale * normalized(*own, 0.1) + shift)
    assert_close(found.params[2:], 0.75 * np.array([mean, variance]) + 0.25 * np.array(own))


@pytest.mark.parametrize(
    ("settings", "divisor", "eps"),
    [("scale_bias: true eps: 0", 1, 1e-5), ("bias_filler {} eps: 0.1", 1, 0.1), ("use_weight_bias: true", 4, 1e-5)],
)
def test_batch_norm_with_five_blobs(settings, divisor, eps):
    mean, variance, scale, bias = positive(4, 3) * [[1], [1e-4], [1], [1]]
    params = mean, variance, np.array([4]), scale, bias
    (y,) = tops("BatchNorm", f"batch_norm_param {{ {settings} }}", X, params=params, phase="TEST")
    expected = scale[:, None, None] * normalized(mean / divisor, variance / divisor, eps) + bias[:, None, None]
    assert_close(y / 100, expected / 100)


@pytest.mark.parametrize(
    ("kind", "settings", "plain", "x"),
    [
        ("ConvolutionDepthwise", "num_output: 7 kernel_size: 3", "num_output: 3 group: 3 kernel_size: 3", X),
        ("DepthwiseConvolution", *["num_output: 6 group: 3 kernel_size: 3"] * 2, X),
        (
            "NdConvolution",
            "num_output: 2 kernel_shape { dim: [1, 2, 3] } stride_shape { dim: [2, 1, 2] }"
            " pad_shape { dim: [0, 1, 2] }",
            "num_output: 2 kernel_size: [1, 2, 3] stride: [2, 1, 2] pad: [0, 1, 2]",
            X[None],
        ),
    ],
)
def test_other_spellings_of_convolution(kind, settings, plain, x):
    filler = 'weight_filler { type: "xavier" }'
    (expected,) = tops("Convolution", f"convolution_param {{ {plain} {filler} }}", x)
    assert_close(tops(kind, f"convolution_param {{ {settings} {filler} }}", x)[0], expected)
    fused = f"convolution_param {{ {settings} {filler} relu: true negative_slope: 0.25 }}"
    assert_close(tops(kind, fused, x)[0], np.maximum(expected, expected / 4))


@pytest.mark.parametrize(
    ("kind", "settings", "method", "pad"),
    [
        ("NdPooling", "kernel_shape { dim: [2, 2, 3] } stride_shape { dim: [2, 2, 2] }", np.max, 0),
        ("Pooling", "pool: AVE kernel_size_3d: [2, 2, 3] stride_3d: 2 pad_3d: 1 avg_include_pad: false", np.mean, 1),
    ],
)
def test_pooling_over_three_axes(kind, settings, method, pad):
    (y,) = tops(kind, f"pooling_param {{ {settings} }}", X[None])
    assert y.shape == (1, 2, 2, 3, 3 + pad)
    for at in itertools.product(*map(range, y.shape[2:])):
        window = [slice(max(2 * k - pad, 0), 2 * k - pad + side) for k, side in zip(at, (2, 2, 3), strict=True)]
        assert_close(y[0, :, *at], method(X[:, *window], axis=(1, 2, 3)))


def test_fields_that_forks_added_to_elementwise_layers():
    x = np.array([-1.0, 8])
    assert_close(tops("ELU", "elu_param { alpha: 2 lambda: 3 }", x)[0], [6 / np.e - 6, 24])
    assert_close(tops("ReLU6", "relu6_param { negative_slope: 0.5 }", x)[0], [-0.5, 6])
    for settings, phase, values in [
        ("scale_train: false", "TEST", {0.25}),
        ("scale_train: false", "TRAIN", {0, 1}),
        ("sample_weights_test: true", "TEST", {0, 4}),
    ]:
        (y,) = tops("Dropout", f"dropout_param {{ dropout_ratio: 0.75 {settings} }}", np.ones(99), phase=phase)
        assert set(y) == values


def test_forks_losses():
    a, b, inside, outside = np.array([[[0.1], [3]], [[0], [1]], [[2], [0.5]], [[1], [10]]])
    assert_close(tops("SmoothL1Loss", "", a, b)[0], (0.005 + 1.5) / 2)
    assert_close(tops("SmoothL1Loss", "smooth_l1_loss_param { sigma: 2 }", a, b, inside, outside)[0], (0.08 + 8.75) / 2)
    settings = "weight_by_label_freqs: true class_weighting: [3, 5] normalization: PRE_FIXED pre_fixed_normalizer: 4"
    (loss,) = tops("SoftmaxWithLoss", f"loss_param {{ {settings} }}", np.zeros((3, 2)), np.array([0, 1, 1]))
    assert_close(loss, np.log(2) * 13 / 4)


HED = """
input: "data" input_shape { dim: [1, 1, 12, 12] }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param { num_output: 1 kernel_size: 3 pad_h: 5 pad_w: 4 } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool" pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "up" type: "Deconvolution" bottom: "pool" top: "up" convolution_param { num_output: 1 kernel_size: 4 stride: 2 } }
layer { name: "crop" type: "Crop" bottom: "up" bottom: "data" top: "crop" }
"""  # noqa: E501


def test_heds_crop_is_asked_for_by_align_crops():
    def origin(text):
        return net_from(text).steps[-1].layer.box((1, 1, 22, 20), (1, 1, 12, 12))[0][2:]

    assert origin(f"align_crops: true {HED}") == (5, 4)
    assert origin(f"align_crops: false {HED}") == (0, 0)
    with pytest.warns(ModelWarning, match=r':7: layer "crop".*\[5, 4\].*align_crops'):
        assert origin(HED) == (0, 0)
    with pytest.raises(ModelError, match=r'"crop": no whole offsets'):
        origin("align_crops: true" + HED.replace("kernel_size: 4", "kernel_size: 3"))


def test_engine_settings_change_nothing():
    layer = 'convolution_param { num_output: 2 kernel_size: 1 weight_filler { type: "xavier" } %s }'
    tuned = layer % 'engine: MKLDNN conv_algorithm: "winograd" cudnn_convolution_algo_seeker: FINDEX'
    tuned += ' engine: "MKL2017" forward_type: FLOAT16 quantization_param { bw_params: 8 scale_in: 0.5 }'
    assert np.array_equal(tops("Convolution", tuned, X), tops("Convolution", layer % "", X))
