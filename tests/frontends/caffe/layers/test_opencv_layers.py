"""The types and fields that OpenCV's Caffe importer adds: against OpenCV 4 itself, and for gradients and bits."""

import re

import numpy as np
import pytest
from layer_support import (
    IMAGES,
    Case,
    apply,
    build,
    check_bits,
    check_gradients,
    input_layer,
    positive,
    run_pass,
    shape_of,
)
from support import assert_same_bits

from isobrew.errors import ModelError
from isobrew.frontends.caffe.formats.blobs import array_to_blob
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.forks.opencv.activations import FUNCTIONS
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES, REFUSED_TYPES
from isobrew.frontends.caffe.net.weights import save_weights
from isobrew.ir.evaluate import compute

RNG = np.random.default_rng(0)
ONE, SMALL, TWO, THREE = (1, 3, 5, 6), (1, 2, 3, 4), (IMAGES,) * 2, (IMAGES,) * 3
WIDE = RNG.uniform(-9, 9, IMAGES).astype(np.float32)
DOMAINS = {"Acos": WIDE / 10, "Asin": WIDE / 10, "Atanh": WIDE / 10, "Acosh": WIDE + 10.5, "Sqrt": WIDE + 10}
MASK = RNG.permuted(np.tile(np.arange(63), (1, 2, 1)), axis=2)[..., :12].reshape(SMALL)
BOXES = np.array([[[[0, 1, 1, 0.1, 0.2, 0.9, 0.7], [0, 1, 1, -0.1, 0, 1, 1], [0, 0, 0, 0.8, 0.6, 0.3, 0.6]]]])
CONV = "num_output: 4 kernel_size: 3 stride: 2"
SIDES = "pad_t: 0 pad_l: 2 pad_b: 1 pad_r: 0"


def layer(kind, block, settings, *bottoms, **rest):
    """What follows a `|` lies outside OpenCV's schema, and reaches it unharmed only in a block of its own."""
    return Case(kind, f"{block}_param {{ {settings} }}", bottoms or (IMAGES,), phase="TEST", **rest)


def ours(case):
    return case._replace(settings=case.settings.replace("|", ""))


LOOKUPS = [
    layer("Resize", "resize", "interpolation: bilinear height: 7 width: 4"),
    Case("FlowWarp", "", (IMAGES, (2, 2, 5, 6))),
    layer("Reorg", "reorg", "reorg_stride: 2", (2, 4, 6, 4)),
]
DIFFERENTIABLE = [
    *LOOKUPS,
    *(Case(name, "", (DOMAINS.get(name, WIDE),)) for name in FUNCTIONS),
    layer("Celu", "celu", "alpha: 2"),
    layer("Selu", "selu", "alpha: 2 gamma: 3"),
    layer("HardSigmoid", "hard_sigmoid", "alpha: 0.5 beta: 0.25"),
    layer("Shrink", "shrink", "bias: 0.25 lambd: 1"),
    layer("ThresholdedRelu", "thresholded_relu", "alpha: 0.5"),
    Case("ChannelsPReLU"),
    layer("NormalizeBBox", "norm", "across_spatial: false channel_shared: false"),
    layer("SoftMax", "softmax", "axis: 2"),
    Case("Shift", "", (IMAGES, (2, 3, 1, 1))),
    *(
        layer("Resize", "resize", f"interpolation: {kind} {settings}")
        for kind in ("nearest", "bilinear")
        for settings in (
            "zoom_factor: 2",
            "height: 9 width: 4 align_corners: 1",
            "zoom_factor_x: 2.5 zoom_factor_y: 0.7 half_pixel_centers: 1",
        )
    ),
    layer("Resize", "resize", "interpolation: opencv_linear", IMAGES, (1, 1, 8, 3)),
    layer("Resample", "resample", "type: NEAREST factor: 2"),
    layer("Resample", "resample", "type: NEAREST height: 7 width: 14"),
    layer("Resample", "resample", "type: LINEAR antialias: true factor: 1", IMAGES, (2, 1, 9, 9)),
    layer("Accum", "accum", "top_height: 8 top_width: 9", ONE, SMALL),
    layer("Accum", "accum", "top_height: 8 top_width: 2", SMALL, ONE),
    layer("Accum", "accum", "have_reference: true", ONE, SMALL, (1, 1, 4, 7)),
    layer("CropAndResize", "crop_and_resize", "height: 3 width: 4", ONE, np.array([[[[0, 1, 1, 0, 0, 1, 1]] * 2]])),
    layer(
        "MaxUnpool",
        "max_unpool",
        "pool_k_h: 3 pool_k_w: 3 pool_stride_h: 3 pool_stride_w: 2 pool_pad_h: 1 pool_pad_w: 0",
        SMALL,
        MASK,
    ),
    layer("SpaceToDepth", "space_to_depth", "blocksize: 2", (2, 3, 4, 6)),
    *(layer("DepthToSpace", "depth_to_space", f"blocksize: 2 mode: {mode}", (2, 8, 2, 3)) for mode in ("DCR", "CRD")),
    layer("ReLU6", "relu6", "min_value: 1 max_value: 3", WIDE),
    layer("Softmax", "softmax", "| log_softmax: 1"),
    *(layer("Eltwise", "eltwise", f"| operation: {name}", *THREE) for name in ("DIV", "MIN")),
    layer("LRN", "lrn", "alpha: 0.1 local_size: 3 | bias: 2 norm_by_size: 0"),
    layer("LRN", "lrn", "alpha: 0.1 norm_region: WITHIN_CHANNEL | bias: 2"),
    *(
        layer("Pooling", "pooling", f"kernel_size: 3 stride: 2 | pool: {method} {pads}")
        for method in ("MAX", "AVE", "SUM")
        for pads in (SIDES, "pad_mode: SAME", "pad_mode: VALID", "pad: 1 ave_pool_padded_area: 0")
    ),
    layer("Pooling", "pooling", "kernel_size: 2 | pool: AVE pad_mode: SAME", (2, 3, 2, 2)),
    layer("Pooling", "pooling", "kernel_size: 3 stride: 2 | pad_t: 2 pad_l: 1 pad_b: 1 pad_r: 1"),
    layer("Pooling", "pooling", "global_pooling: true | pool: SUM"),
    *(layer("Convolution", "convolution", f"{CONV} | {pads}") for pads in (SIDES, "pad_mode: SAME", "pad_mode: VALID")),
    *(
        layer("Deconvolution", "convolution", f"{CONV} | {settings}")
        for settings in ("adj: 1", "pad: 1 adj_h: 1 adj_w: 0", "pad_mode: SAME", "pad_mode: SAME adj: 1")
    ),
]
# OpenCV cannot check these: it lacks the type or the field, or gets a batch wrong.
UNCHECKED = [
    Case("ChannelNorm"),
    Case("DataAugmentation"),
    layer("Reorg", "reorg", "stride: 2 reverse: true", (2, 8, 2, 3)),
]
CORRELATIONS = [
    layer("Correlation", "correlation", "pad: 2 kernel_size: 1 max_displacement: 2 stride_2: 2", *TWO),
    layer("Correlation", "correlation", "pad: 3 kernel_size: 3 max_displacement: 3 stride_1: 2 stride_2: 2", *TWO),
]
PRIORS = "variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2"
SCORES = RNG.uniform(-0.2, 1, (1, 8, 4, 5)).astype(np.float32)
FORWARD = [
    *CORRELATIONS,
    layer("CropAndResize", "crop_and_resize", "height: 3 width: 4", ONE, BOXES),
    layer(
        "MaxUnpool",
        "max_unpool",
        "pool_k_h: 1 pool_k_w: 1 pool_stride_h: 1 pool_stride_w: 1 pool_pad_h: 0 pool_pad_w: 0",
        SMALL,
        MASK,
        (1, 2, 8, 8),
    ),
    layer("PriorBox", "prior_box", f"width: [2, 9.5] height: [3, 1] {PRIORS}", SMALL, IMAGES),
    layer(
        "PriorBox",
        "prior_box",
        f"min_size: 2.5 aspect_ratio: 2 offset_h: [0, 0.5] offset_w: [0.25, 1] {PRIORS}",
        SMALL,
        IMAGES,
    ),
    layer("PriorBox", "prior_box", f"min_size: 2 step: 4 clip: false {PRIORS} | normalized_bbox: 0", SMALL, IMAGES),
    layer("PriorBoxClustered", "prior_box", f"width: 4 height: 3 {PRIORS}", SMALL, IMAGES),
    *(
        layer("Region", "region", f"classes: 3 anchors: 2 {settings}", *bottoms)
        for settings, bottoms in [
            ("softmax: 1 nms_threshold: 0.1 thresh: 0.1", [(1, 3, 4, 16)]),
            ("logistic: 1 classfix: 0 scale_x_y: 1.2", [(2, 3, 4, 16), IMAGES]),
            ("logistic: 1 new_coords: 1 nms_threshold: 0", [(1, 3, 4, 16)]),
        ]
    ),
    layer("opencv::PriorBox", "prior_box", f"min_size: 2.5 max_size: 7.5 img_size: 9 {PRIORS}", SMALL, IMAGES),
    *(layer("opencv::MVN", "mvn", text) for text in ("eps: 0.5", "across_channels: true normalize_variance: false")),
    *(
        layer("opencv::BatchNorm", "batch_norm", f"eps: 0.1 use_global_stats: {flag}", ONE)
        for flag in ("true", "false")
    ),
    layer("opencv::Eltwise", "eltwise", "operation: PROD", (2, 3, 1, 1), IMAGES),
    layer("opencv::Scale", "scale", "axis: 0", IMAGES, (2, 3, 1, 1)),
    *(layer("opencv::Reshape", "reshape", f"shape {{ dim: {dims} }}") for dims in ([1, 9, 10], [2, 90], [30], [0, -1])),
    layer("opencv::Reshape", "reshape", "shape { dim: [9, 10] }", ONE),
    layer("opencv::Reshape", "reshape", "", IMAGES, (18, 10)),
    layer(
        "opencv::Proposal",
        "proposal",
        "ratio: [0.5, 2] scale: [1, 2] post_nms_topn: 70 nms_thresh: 0.4",
        SCORES,
        (1, 16, 4, 5),
        np.array([[60.5, 75, 1.6]]),
    ),
]


def opencv_net(case, bottoms, weights=b""):
    dnn = pytest.importorskip("cv2").dnn
    if not hasattr(dnn, "readNetFromCaffe"):
        pytest.skip("this OpenCV reads no Caffe models")
    names, settings = [f"x{k}" for k in range(len(bottoms))], case.settings.replace("|", "} more_param {")
    text = "".join(input_layer(name, shape_of(x)) for name, x in zip(names, bottoms, strict=True))
    text += (
        f'layer {{ name: "subject" type: "{case.type.removeprefix("opencv::")}" bottom: {names} top: "y" {settings} }}'
    )
    net = dnn.readNetFromCaffe(*(np.frombuffer(content, np.uint8) for content in (text.encode(), weights)))
    for name, x in zip(names, bottoms, strict=True):
        net.setInput(np.array(x, np.float32), name)
    return net


def assert_close(got, expected):
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=2e-5, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("case", DIFFERENTIABLE + FORWARD, ids=str)
def test_opencv_agrees(case, tmp_path):
    rng, net = np.random.default_rng(1), build(ours(case), "reference")
    bottoms = [rng.standard_normal(x, np.float32) if isinstance(x, tuple) else x for x in case.bottoms]
    got = run_pass(net, bottoms, [positive(*blob.shape) for blob in net.steps[-1].layer.blobs]).tops[0]
    save_weights(net, tmp_path / "weights")
    assert_close(got, opencv_net(case, bottoms, (tmp_path / "weights").read_bytes()).forward())


@pytest.mark.parametrize(
    ("settings", "scale", "rows"),
    [
        ("clip: true", 1, 2),
        ("clip: true | group_by_classes: 1 loc_pred_transposed: 1", 1, 2),
        ("normalized_bbox: false variance_encoded_in_target: true", 9, 1),
        ("normalized_bbox: false clip: true", 9, 2),
    ],
)
@pytest.mark.parametrize("code", ["CORNER", "CENTER_SIZE"])
def test_opencv_agrees_on_detections(settings, scale, rows, code):
    rng = np.random.default_rng(2)
    corners = rng.uniform(-0.2, 0.8, (40, 2)) * scale
    priors = np.stack([np.hstack([corners, corners + 0.4 * scale]).ravel(), np.full(160, 0.2)])[None, :rows]
    bottoms = [rng.standard_normal((2, 160)) / 2, rng.random((2, 120)), priors, np.zeros((2, 1, 8, 7))]
    common = "num_classes: 3 share_location: true background_label_id: 0 keep_top_k: 9 nms_param { nms_threshold: 0.3 }"
    case = layer("DetectionOutput", "detection_output", f"{common} code_type: {code} {settings}", *bottoms)
    by_score = case if "group" in settings else case._replace(settings=case.settings[:-1] + "group_by_classes: false }")
    assert_close(run_pass(build(ours(by_score)), bottoms).tops[0], opencv_net(case, bottoms).forward())


@pytest.mark.parametrize("settings", ["recompute_mean: 1000", "mean_per_pixel: 1"])
def test_opencv_agrees_on_data_augmentation(settings):
    x, stored = WIDE[:1], [array_to_blob(positive(*shape)) for shape in [(1,), (1, 3, 4, 4), (1, 3, 1, 1)]]
    weights = pb.NetParameter(layer=[{"name": "subject", "blobs": stored}]).SerializeToString()
    case = layer("DataAugmentation", "augmentation", settings, x)
    assert_close(apply(case).tops[0], opencv_net(case, [x], weights).forward())


@pytest.mark.parametrize("case", DIFFERENTIABLE + UNCHECKED, ids=str)
def test_gradients_agree_with_finite_differences(case):
    check_gradients(ours(case))


@pytest.mark.parametrize(
    ("case", "device"),
    [
        *((case, name) for name in ("cpu", "cuda") for case in DIFFERENTIABLE + UNCHECKED),
        *((case, "opencl") for case in [*LOOKUPS, Case("Tan", "", (WIDE**15,)), Case("Asinh")]),
        (Case("Tan", "", (WIDE**15,)), "cpu"),
    ],
    ids=str,
    indirect=["device"],
)
def test_bits_are_the_references(case, device):
    check_bits(ours(case), device)


def test_correlation_has_the_same_bits_everywhere(device):
    case = CORRELATIONS[1]._replace(bottoms=(WIDE, WIDE[::-1]))
    assert_same_bits(*(run_pass(build(case, on), case.bottoms).tops[0] for on in (device, "reference")))


def test_every_type_has_a_case():
    types = {name for name, layer in LAYER_TYPES.items() if layer.fork in (Fork.OPENCV, Fork.FLOWNET)}
    assert {case.type for case in DIFFERENTIABLE + UNCHECKED + FORWARD} >= types


@pytest.mark.parametrize(
    "name", ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
)
def test_functions_are_accurate_over_all_floats(name):
    edges = [0, 1, -1, np.inf, -np.inf, 89.4, 2**15, 3.4e38]
    x = np.concatenate(
        [RNG.integers(2**32, size=20000, dtype=np.uint32).view(np.float32), WIDE.ravel(), edges], dtype="f4"
    )
    with np.errstate(all="ignore"):
        expected = getattr(np, re.sub("^a", "arc", name.lower()))(x.astype(float)).astype(np.float32)
        got = compute(FUNCTIONS[name], x)
    is_turned = (np.abs(x) >= 2**15) & (name in ("Sin", "Cos", "Tan"))  # then it is the angle that is accurate
    np.testing.assert_allclose(got[~is_turned], expected[~is_turned], rtol=5e-7, atol=1e-44)
    angle = np.arctan if name == "Tan" else np.asarray
    np.testing.assert_allclose(angle(got[is_turned]), angle(expected[is_turned]), rtol=0, atol=5e-7)


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"Acosh", "Reciprocal", "Sqrt"}))
def test_a_smooth_function_has_its_slope_at_zero(name):
    below, at, above = apply(Case(name, "", [np.array([-1e-6, 0, 1e-6])]), "reference").bottom_diffs[0]
    assert min(below, above) - 1e-5 <= at <= max(below, above) + 1e-5


def test_what_opencv_lacks_follows_the_forks():
    assert_close(apply(Case("ChannelNorm", "", [WIDE])).tops[0], np.linalg.norm(WIDE, axis=1, keepdims=True))
    joined = apply(layer("Accum", "accum", "size_divisible_by: 4", WIDE, WIDE[:, :1, :2])).tops[0]
    assert joined.shape == (2, 4, 8, 8)
    assert_close(joined[..., 0, 0], WIDE[:, [0, 1, 2, 0], 0, 0])
    assert_close(
        apply(layer("DataAugmentation", "augmentation", "mean_per_pixel: 1", WIDE)).tops[0], WIDE - WIDE.mean(0)
    )
    x = positive(2, 8, 2, 3)
    blocks = x.reshape(2, 2, 2, 2, 2, 3).transpose(0, 3, 4, 1, 5, 2)
    assert_close(apply(layer("Reorg", "reorg", "reverse: true", x)).tops[0], blocks.reshape(2, 2, 4, 6))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (Case("Gemm"), 'no layer type "Gemm": .*ONNX'),
        (Case("ReLUInt8"), "8-bit"),
        (Case("Resize"), "interpolation must be given"),
        (layer("Resize", "resize", "interpolation: nearest"), "give a factor"),
        (layer("Resize", "resize", "interpolation: nearest zoom_factor_x: 2"), "both zoom_factor_x"),
        (layer("Resize", "resize", "interpolation: nearest zoom_factor: 0.1"), r"the size \(0, 0\)"),
        (layer("Resample", "resample", "factor: inf"), "a factor must be"),
        (layer("Accum", "accum", "have_reference: true"), "at least 2"),
        (Case("Accum", "", (IMAGES, ONE)), "differ"),
        (Case("FlowWarp", "", TWO), "its flow has shape"),
        (Case("Correlation", "", TWO), "kernel_size"),
        (layer("Correlation", "correlation", "kernel_size: 1 max_displacement: 3", *TWO), "do not fit"),
        (layer("DataAugmentation", "augmentation", "crop_height: 2 crop_width: 2"), "cannot crop"),
        (layer("CropAndResize", "crop_and_resize", "height: 2 width: 2", IMAGES, BOXES), "one image"),
        (Case("MaxUnpool", "", TWO), "pool_k_h"),
        (Case("Reorg"), "multiple of 2"),
        (Case("DepthToSpace"), "blocksize must be given"),
        (layer("Region", "region", "classes: 2 softmax: true"), r"\(N, H, W, 35\)"),
        (layer("Celu", "celu", "alpha: 0"), "alpha"),
        (Case("Shift", "", (IMAGES, (5,))), "does not match"),
        (layer("ReLU6", "relu6", "min_value: 7"), "above max_value"),
        (layer("Pooling", "pooling", "kernel_size: 3 pad_t: 1"), "must all be given"),
        (layer("Pooling", "pooling", f"kernel_size: 2 {SIDES}"), "less than the kernel"),
        (layer("Convolution", "convolution", f"{CONV} pad: 1 pad_mode: SAME"), "only one of"),
        (layer("Convolution", "convolution", f"{CONV} adj: 1"), "Deconvolution"),
        (layer("Deconvolution", "convolution", f"{CONV} adj: 2"), "less than the stride"),
        (layer("Im2col", "convolution", f"{CONV} pad_mode: SAME"), "pad_mode"),
        (layer("PriorBox", "prior_box", "width: 2", *TWO), "one height"),
        (layer("PriorBox", "prior_box", "width: 2 height: 2 min_size: 2", *TWO), "do not go with"),
        (
            layer(
                "DetectionOutput",
                "detection_output",
                "num_classes: 2 clip: true normalized_bbox: false",
                (1, 4),
                (1, 2),
                (1, 2, 4),
            ),
            "4th bottom",
        ),
    ],
    ids=str,
)
def test_a_bad_layer_is_refused(case, cause):
    with pytest.raises(ModelError, match=f'"subject".*{cause}'):
        build(case)


def test_no_refused_type_is_registered():
    assert REFUSED_TYPES.keys().isdisjoint(LAYER_TYPES)
