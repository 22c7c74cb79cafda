"""Each exported layer in ONNX Runtime against the reference device, at the declared batch size and at another."""

import numpy as np
import pytest
from test_export_faces_and_ocr import CASES as FACES_AND_OCR

import isobrew
from isobrew.extend import elementwise
from isobrew.frontends.caffe.layers.forks.opencv.activations import FUNCTIONS
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES

pytest.importorskip("onnxruntime")
from isobrew.export.builder import exporter_of
from isobrew.export.check import relative_error, run_onnxruntime
from isobrew.export.model import export, save

IMAGES = (2, 4, 7, 6)
ONE, TWO = [IMAGES], [IMAGES] * 2
CONV = "num_output: 6 kernel_size: 3"
SIDES = "pad_t: 0 pad_l: 2 pad_b: 1 pad_r: 0"
FIELDS = {
    "Deconvolution": "convolution",
    "Im2col": "convolution",
    "InnerProduct": "inner_product",
    "BatchNorm": "batch_norm",
    "Normalize": "norm",
    "CropCenter": "crop_center",
    "PriorBox": "prior_box",
    "DetectionOutput": "detection_output",
    "RNN": "recurrent",
    "ConvolutionDepthwise": "convolution",
    "DepthwiseConvolution": "convolution",
    "NdConvolution": "convolution",
    "NdPooling": "pooling",
    "ShuffleChannel": "shuffle_channel",
    "ROIPooling": "roi_pooling",
    "PSROIPooling": "psroi_pooling",
    "LSTM": "recurrent",
    "HardSigmoid": "hard_sigmoid",
    "YoloDetectionOutput": "yolo_detection_output",
    "Yolov3DetectionOutput": "yolov3_detection_output",
    "CropAndResize": "crop_and_resize",
    "MaxUnpool": "max_unpool",
    "SpaceToDepth": "space_to_depth",
    "DepthToSpace": "depth_to_space",
    "PriorBoxClustered": "prior_box",
}


def case(kind, settings="", bottoms=ONE, tops=1, draw="signed"):
    return pytest.param(kind, settings, bottoms, tops, draw, id=f"{kind} {settings}")


CASES = [
    *map(case, ["ReLU", "Sigmoid", "TanH", "AbsVal", "BNLL", "ELU", "PReLU", "Dropout", "Flatten", "Softmax", "MVN"]),
    *map(case, ["LRN", "Scale", "Bias", "Normalize", "Exp", "ArgMax"]),
    case("Split", tops=2),
    case("ReLU", "negative_slope: -0.5"),
    case("PReLU", "channel_shared: true", [(2, 5)]),
    case("Clip", "min: -0.5 max: 1"),
    case("Threshold", "threshold: 0.3"),
    case("Swish", "beta: 1.5"),
    case("Exp", "base: 2 scale: 0.5 shift: 1"),
    case("Log", "base: 10 scale: 2 shift: 1", draw="positive"),
    *(case("Power", f"power: {power} scale: 2 shift: 0.1") for power in (0, 1, 2, 3, 6, -3, 0.5, 1.7)),
    case("Power", "power: 2 scale: 0 shift: 3"),
    case("Convolution", f"{CONV} stride: 2 pad: 1 group: 2", TWO, 2),
    case("Convolution", "num_output: 3 kernel_h: 2 kernel_w: 3 pad_h: 0 pad_w: 2 dilation: 2 bias_term: false"),
    case("Convolution", CONV, [(2, 2, 4, 5, 4)]),
    case("Convolution", f"{CONV} axis: 2"),
    case("Deconvolution", f"{CONV} stride: 2 pad: 1 group: 2"),
    case("Im2col", "kernel_size: 2 stride: 2 pad: 1"),
    case("InnerProduct", "num_output: 5"),
    case("InnerProduct", "num_output: 5 axis: -2 transpose: true bias_term: false"),
    case("Embed", "num_output: 3 input_dim: 2", [(2, 5)], draw="indices"),
    *(
        case("Pooling", f"pool: {method} {window}")
        for method in ("MAX", "AVE")
        for window in (
            "kernel_size: 3 stride: 2",
            "kernel_size: 3 stride: 2 pad: 1",
            "kernel_size: 3 pad: 1",
            "kernel_size: 2 stride: 2 pad: 1",
            "kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR",
            "kernel_h: 4 kernel_w: 2 stride_h: 2 stride_w: 3 pad_h: 1 pad_w: 0",
            "kernel_size: 1 stride: 2",
            "global_pooling: true",
        )
    ),
    case("Pooling", "pool: STOCHASTIC kernel_size: 3 stride: 2", draw="positive"),
    *(
        case("SPP", f"pyramid_height: {height} pool: {method}")
        for height, method in [(1, "MAX"), (2, "MAX"), (2, "AVE")]
    ),
    *(case("BatchNorm", f"eps: {eps}", draw="positive") for eps in (1e-5, 0, 0.1)),
    case("BatchNorm", "use_global_stats: false"),
    case("BatchNorm", "", [(2,)], draw="positive"),
    case("Scale", "axis: 2 num_axes: 1 bias_term: true"),
    case("Scale", "num_axes: 0"),
    case("Scale", "axis: 0", [IMAGES, IMAGES[:2]]),
    case("Bias", "axis: 0", [IMAGES, IMAGES[:1]]),
    case("LRN", "local_size: 3 norm_region: WITHIN_CHANNEL"),
    case("LRN", "local_size: 3 alpha: -0.01 k: 2"),
    case("MVN", "across_channels: true normalize_variance: false", [(2, 5)]),
    case("Normalize", "across_spatial: false channel_shared: false"),
    case("Softmax", "axis: -1"),
    *(case("Reduction", f"operation: {name} axis: 2 coeff: 3") for name in ("SUM", "MEAN", "ASUM", "SUMSQ")),
    case("Reduction"),
    *(case("Eltwise", text, [IMAGES] * 3) for text in ("coeff: [1, -1, 0.5]", "operation: PROD", "operation: MAX")),
    case("Axpy", "", [IMAGES[:2], *TWO]),
    case("Reshape", "shape { dim: [0, -1, 2] }"),
    case("Reshape", "shape { dim: [1, -1, 2] }"),
    case("Permute", "order: [2, 0]"),
    case("Concat", "axis: -1", TWO),
    case("Concat", "concat_dim: 0", TWO),
    case("Slice", "slice_point: [1, 3]", tops=3),
    case("Slice", "axis: 3", tops=2),
    case("Tile", "axis: 2 tiles: 3"),
    case("Crop", "offset: [1, 2]", [IMAGES, (2, 1, 4, 3)]),
    case("Crop", "axis: 0", [IMAGES, (2, 1, 4, 3)]),
    case("CropCenter", "crop_size: [0, 0, 2, 1]"),
    case("Upsample", "scale: 3"),
    case("HSigmoid", draw="large"),
    case("HSwish", draw="large"),
    case("YoloDetectionOutput", "num_classes: 2 num_box: 1 biases: [2, 3]", [(2, 7, 4, 4)]),
    case(
        "Yolov3DetectionOutput",
        "num_classes: 2 num_box: 1 mask_group_num: 1 mask: 0 anchors_scale: 2 biases: [2, 3]",
        [(2, 7, 4, 4)],
    ),
    case("Upsample", "pad_out_w: true", TWO, draw="mask"),
    case("Pooling", "kernel_size: 3 stride: 2 pad: 1", tops=2),
    case("Pooling", "kernel_size: 1 stride: 2", tops=2),
    case("Pooling", "pool: AVE kernel_size: 3 stride: 2 pad: 1 avg_include_pad: false"),
    case("Pooling", "pool: AVE kernel_size_3d: 3 stride_3d: 2 pad_3d: 1", [(2, 2, 4, 5, 4)]),
    case("NdPooling", "kernel_shape { dim: [1, 2, 3] } stride_shape { dim: [1, 2, 2] }", [(2, 2, 4, 5, 4)]),
    case(
        "NdConvolution", "num_output: 2 kernel_shape { dim: [1, 2, 3] } pad_shape { dim: [0, 1, 1] }", [(2, 2, 4, 5, 4)]
    ),
    case("ConvolutionDepthwise", "kernel_size: 3 stride: 2"),
    case("DepthwiseConvolution", "num_output: 4 group: 4 kernel_size: 3 relu: true negative_slope: 0.1"),
    case("InnerProduct", "num_output: 5 relu: true"),
    *(case("ReLU6", text, draw="large") for text in ("", "negative_slope: 0.1")),
    case("ELU", "lambda: 1.05"),
    case("Dropout", "scale_train: false"),
    case("ShuffleChannel", "group: 2", [(2, 6, 3, 2)]),
    *(
        case("Interp", text)
        for text in ("zoom_factor: 3", "shrink_factor: 2 pad_end: -1", "height: 1 width: 9 pad_beg: -1")
    ),
    case("BN", "bn_mode: INFERENCE"),
    case("BN", "bn_mode: LEARN", tops=3),
    case("BN", "eps: 0.01", draw="positive"),
    *(case("BatchNorm", text, draw="positive") for text in ("scale_bias: true", "use_weight_bias: true relu: true")),
    case("ROIPooling", "pooled_h: 2 pooled_w: 3 spatial_scale: 0.5", [IMAGES, (9, 5)], draw="regions"),
    case("PSROIPooling", "output_dim: 2 group_size: 3 spatial_scale: 0.5", [(2, 18, 7, 6), (9, 5)], draw="regions"),
    case(
        "Proposal",
        "ratio: [0.5, 2] scale: 1.5 min_size: 12 pre_nms_topn: 35 post_nms_topn: 20 nms_thresh: 0.3",
        [(1, 4, 4, 5), (1, 8, 4, 5), (1, 4)],
        tops=2,
        draw="regions",
    ),
    case("BatchReindex", "", [IMAGES, (5,)], draw="indices"),
    case("Filter", "", [IMAGES, (2, 1)], draw="indices"),
    case("ArgMax", "top_k: 3 out_max_val: true", draw="indices"),
    case("ArgMax", "top_k: 2 axis: 1", draw="indices"),
    case("LSTMUnit", "", [(1, 3, 4), (1, 3, 16), (1, 3)], tops=2),
    case("LSTM", "num_output: 4 expose_hidden: true", [(5, 3, 2, 2), (5, 3), (3, 6), (1, 3, 4), (1, 3, 4)], tops=3),
    case("LSTM", "num_output: 4", [(5, 3, 2), (5, 3)], draw="indices"),
    case("RNN", "num_output: 4 expose_hidden: true", [(5, 3, 2), (5, 3), (1, 3, 4)], tops=2, draw="indices"),
    case("PriorBox", "min_size: 2 max_size: 4 aspect_ratio: 2 variance: [0.1, 0.1, 0.2, 0.2]", [(2, 1, 3, 2), IMAGES]),
    *(
        case("DetectionOutput", f"num_classes: 3 {settings}", [(2, 24 * sets), (2, 18), (1, 2, 24)], draw="boxes")
        for sets, settings in [
            (1, "code_type: CENTER_SIZE nms_param { nms_threshold: 0.3 top_k: 4 } keep_top_k: 3"),
            (1, "code_type: CORNER background_label_id: -1 confidence_threshold: 0.05"),
            (3, "code_type: CORNER_SIZE share_location: false variance_encoded_in_target: true"),
            (1, "confidence_threshold: 2"),
            (1, "code_type: CENTER_SIZE clip: true loc_pred_transposed: true group_by_classes: false keep_top_k: 5"),
            (1, "code_type: CENTER_SIZE normalized_bbox: false nms_param { nms_threshold: 0.8 }"),
        ]
    ),
    # OpenCV's
    *map(case, sorted(FUNCTIONS)),
    *map(case, ["ChannelsPReLU", "NormalizeBBox", "SoftMax", "ChannelNorm", "DataAugmentation"]),
    case("HardSigmoid", "alpha: 0.5 beta: 0.25"),
    case("Shrink", "bias: 0.25 lambd: 1"),
    case("Shift", "", [IMAGES, (2, 4, 1, 1)]),
    case("Resize", "interpolation: nearest zoom_factor: 1.5"),
    case("Resize", "interpolation: opencv_linear", [IMAGES, (2, 1, 4, 9)]),
    case("Resample", "height: 9 width: 6"),
    case("Accum", "", [IMAGES, (2, 1, 4, 9)]),
    case("FlowWarp", "", [IMAGES, (2, 2, 7, 6)]),
    case("CropAndResize", "height: 3 width: 4", [(1, 4, 7, 6), (1, 1, 9, 7)]),
    case("MaxUnpool", "", [*TWO, (2, 4, 14, 11)], draw="mask"),
    case("Correlation", "pad: 3 kernel_size: 3 max_displacement: 3 stride_1: 2 stride_2: 2", TWO),
    *(case("Reorg", text, [(2, 4, 6, 4)]) for text in ("", "reverse: true")),
    case("SpaceToDepth", "blocksize: 2", [(2, 3, 6, 4)]),
    case("DepthToSpace", "blocksize: 2 mode: CRD", [(2, 8, 3, 2)]),
    case("PriorBoxClustered", "width: 2 height: 3", [(2, 1, 3, 2), IMAGES]),
    case("Proposal", "ratio: 1 scale: 1.5 min_size: 12", [(1, 2, 4, 5), (1, 4, 4, 5), (1, 3)], draw="regions"),
    case("ReLU6", "min_value: -1 max_value: 0.5"),
    case("Softmax", "log_softmax: true"),
    *(case("Eltwise", f"operation: {name}", [IMAGES] * 3) for name in ("DIV", "MIN")),
    *(case("LRN", f"bias: 2 norm_by_size: false {text}") for text in ("", "norm_region: WITHIN_CHANNEL")),
    *(
        case("Pooling", f"pool: {method} kernel_size: 3 stride: 2 {pads}")
        for method in ("MAX", "AVE", "SUM")
        for pads in (SIDES, "pad_mode: SAME", "pad: 1 ave_pool_padded_area: false")
    ),
    case("Pooling", "pool: AVE kernel_size: 3 stride: 2 pad_t: 2 pad_l: 0 pad_b: 1 pad_r: 2"),
    case("Pooling", "pool: SUM global_pooling: true"),
    *(
        case(kind, f"{CONV} stride: 2 {pads}")
        for kind in ("Convolution", "Deconvolution")
        for pads in (SIDES, "pad_mode: SAME")
    ),
    *(case("Deconvolution", f"{CONV} stride: 2 {text}") for text in ("adj: 1", "pad: 1 adj_w: 1")),
]


def drawn(rng, shape, draw):
    if draw == "boxes" and len(shape) == 3:
        corners = rng.uniform(0, 0.4, (6, 2))
        return np.stack([np.hstack([corners, corners + 0.5]), np.full((6, 4), 0.2)]).reshape(shape)
    if draw == "regions" and shape in ((1, 3), (1, 4)):
        return np.array([[60, 75, 1.25, 1.5][: shape[1]]])
    if draw == "regions" and len(shape) == 2:
        return np.column_stack([rng.integers(2, size=9), rng.uniform(-3, 8, (9, 2)), rng.uniform(6, 18, (9, 2))])
    return {
        "large": lambda: rng.uniform(-10, 10, shape),
        "regions": lambda: rng.uniform(0, 1, shape),
        "mask": lambda: rng.permuted(np.indices((*shape[:2], shape[2] * shape[3]))[2] * 3, axis=2).reshape(shape),
        "signed": lambda: rng.standard_normal(shape),
        "positive": lambda: rng.uniform(0.5, 2, shape),
        "indices": lambda: rng.integers(2, size=shape),
        "boxes": lambda: rng.uniform(0, 0.1, shape),
    }[draw]()


@pytest.mark.filterwarnings("ignore:.*(outside the image|batch size is fixed|state of zeros)")
@pytest.mark.parametrize(("kind", "settings", "bottoms", "tops", "draw"), CASES)
def test_layer_agrees(tmp_path, kind, settings, bottoms, tops, draw):
    rng, names = np.random.default_rng(0), [f"x{k}" for k in range(len(bottoms))]
    text = "".join(
        f'input: "{name}" input_shape {{ dim: {list(s)} }}\n' for name, s in zip(names, bottoms, strict=True)
    )
    settings = f"{FIELDS.get(kind, kind.lower())}_param {{ {settings} }}" if settings else ""
    text += f'layer {{ name: "it" type: "{kind}" bottom: {names} top: {[f"y{k}" for k in range(tops)]} {settings} }}'
    (tmp_path / "net.prototxt").write_text(text)
    model = isobrew.load(tmp_path / "net.prototxt", device="reference")
    for blob in model._net.steps[-1].layer.blobs:
        blob.data[...] = drawn(rng, blob.shape, "positive" if draw == "positive" else "signed")
    save(export(model._net, model.outputs), tmp_path / "net.onnx")
    for batch in 2, 3:
        shapes = [(batch, *shape[1:]) if shape[0] == 2 else shape for shape in bottoms]
        inputs = {name: drawn(rng, s, draw).astype(np.float32) for name, s in zip(names, shapes, strict=True)}
        model._net.carried.clear()
        pairs = zip(run_onnxruntime(tmp_path / "net.onnx", inputs), model(**inputs).values(), strict=True)
        for got, expected in pairs:
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.filterwarnings("ignore:.*batch size is fixed")
def test_detections_are_exported_when_proposals_are_their_priors(tmp_path):
    (tmp_path / "net.prototxt").write_text("""
    input: ["scores", "deltas", "info"] input_shape [{ dim: [1, 2, 4, 5] }, { dim: [1, 4, 4, 5] }, { dim: [1, 3] }]
    layer { name: "a" type: "Proposal" bottom: ["scores", "deltas", "info"] top: ["rois", "conf"]
            proposal_param { ratio: 1 scale: 2 nms_thresh: 0.5 } }
    layer { name: "b" type: "Slice" bottom: "rois" top: ["images", "boxes"] slice_param { slice_point: 1 } }
    layer { name: "c" type: "Reshape" bottom: "boxes" top: "priors" reshape_param { shape { dim: [1, 1, -1] } } }
    layer { name: "d" type: "Reshape" bottom: "conf" top: "row" reshape_param { shape { dim: [1, -1] } } }
    layer { name: "e" type: "Power" bottom: "priors" top: "moves" power_param { scale: 0.01 } }
    layer { name: "f" type: "DetectionOutput" bottom: ["moves", "row", "priors"] top: "y" detection_output_param {
            num_classes: 1 background_label_id: 1 nms_param { top_k: 99 } keep_top_k: 3 code_type: CENTER_SIZE
            variance_encoded_in_target: true normalized_bbox: false } }""")
    model, rng = isobrew.load(tmp_path / "net.prototxt", device="reference", outputs=["y"]), np.random.default_rng(0)
    save(export(model._net, ["y"]), tmp_path / "net.onnx")
    inputs = {name: drawn(rng, shape, "regions").astype(np.float32) for name, shape in model.inputs.items()}
    (got,) = run_onnxruntime(tmp_path / "net.onnx", inputs)
    assert got.shape == (1, 1, 3, 7)
    np.testing.assert_allclose(got, model(**inputs)["y"], rtol=1e-4)


def test_a_users_type_is_not_exported_as_the_built_in_one_of_its_name(tmp_path, monkeypatch):
    monkeypatch.setitem(LAYER_TYPES, "Mish", LAYER_TYPES["Mish"])
    elementwise("Mish")(lambda x: x + 1)
    layer = 'layer { name: "it" type: "Mish" bottom: "x" top: "y" }'
    (tmp_path / "net.prototxt").write_text(f'input: "x" input_shape {{ dim: 2 }} {layer}')
    with pytest.raises(isobrew.ModelError, match="Mish cannot be exported"):
        export(isobrew.load(tmp_path / "net.prototxt")._net, ["y"])


def test_every_exporter_has_a_case():
    exported = {name for name, layer_type in LAYER_TYPES.items() if exporter_of(layer_type)}
    exported -= {kind for kind, *_ in FACES_AND_OCR}
    assert exported - {param.values[0] for param in CASES} == {"Parameter"}


@pytest.mark.parametrize(
    ("got", "error"),
    [([np.nan, np.inf, 4], 0), ([np.nan, np.inf, 3], 0.25), ([0, np.inf, 4], np.inf), ([np.nan, np.inf], np.inf)],
)
def test_relative_error_sees_nan_and_shapes(got, error):
    assert relative_error(np.array(got), np.array([np.nan, np.inf, 4])) == error
