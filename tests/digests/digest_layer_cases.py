"""A case for each formula of each layer type. A bottom is a source, as `digest_inputs.drawn` takes it."""

from typing import NamedTuple

import numpy as np
from digest_inputs import floats, positive, signed, sweep, whole


class Case(NamedTuple):
    name: str
    settings: str
    bottoms: tuple
    tops: int = 1
    phase: str = "TRAIN"
    backward: bool = True
    params: object = signed  # makes the draw for a parameter of a given shape
    weights: tuple = ()  # the sources of the parameters, for isobrew.dnn, which makes none itself


def case(name, settings="", *bottoms, **rest):
    """Settings of the form `pooling: ...` stand for `pooling_param { ... }`."""
    block, _, fields = settings.partition(": ")
    return Case(name, f"{block}_param {{ {fields} }}" if settings else "", bottoms or (IMAGES,), **rest)


def small(*shape):
    """Weights that do not saturate a recurrent layer's gates."""
    return signed(*shape, low=-6, high=-1)


def fixed(rows):
    return np.array(rows, np.float32)


def regions(label):
    """Rows of an image's index and two corners, some of them inverted or over the edge."""
    return np.hstack([whole(2, 6, 1)(label), floats(label, (6, 4), -1, 3) + fixed([2, 2, 12, 10])])


def priors(label, size=1):
    low, sides = positive(20, 2, low=-4, high=-1)(label), positive(20, 2, low=-3, high=-1)(f"{label} sides")
    return np.stack([np.hstack([low, low + sides]) * np.float32(size), np.abs(floats(label, (20, 4), -4, -2))])


def ssd_bottoms(location_sets=1, size=1):
    locations, confidences = signed(2, 80 * location_sets, high=1), positive(2, 60, high=0)
    return locations, confidences, lambda label: priors(label, size).reshape(1, 2, 80)


IMAGES = (2, 3, 9, 10)  # a plane is longer than one fold of a tree
ONE, SMALL, VIDEO = (1, 3, 9, 10), (1, 2, 3, 4), (2, 3, 4, 5, 6)
DEEP = (2, 70, 2, 3)  # and so are these channels
TWO, THREE = (IMAGES,) * 2, (IMAGES,) * 3
TIES = whole(4, *IMAGES)
SCORES, LABELS, PIXEL_LABELS = (70, 5), whole(5, 70), whole(3, 2, 1, 9, 10)
SEQUENCE, CONT, STATE = (3, 2, 7), whole(2, 3, 2), (1, 2, 5)
RPN = positive(1, 8, 4, 5, high=0), signed(1, 16, 4, 5, high=-1), fixed([[60.5, 75.25, 1.3]])
PROPOSAL = "proposal: ratio: [0.6, 1.7] scale: [1.1, 2.3] min_size: 9 pre_nms_topn: 60 post_nms_topn: 40"
SSD = "detection_output: num_classes: 3 keep_top_k: 25 confidence_threshold: 0.1 nms_param { nms_threshold: 0.45 }"
VARIANCES = "variance: [0.1, 0.1, 0.2, 0.2]"
PRIOR_BOX = f"prior_box: min_size: 2.7 max_size: 7.3 aspect_ratio: [2, 3] {VARIANCES}"
CONV, WINDOW = "convolution: num_output: 4 kernel_size: 3", "pooling: kernel_size: 3 stride: 2"
WINOGRAD = "convolution: num_output: 32 kernel_size: 3"
SIDES = "pad_t: 0 pad_l: 2 pad_b: 1 pad_r: 0"
FIXED_STATISTICS = {"phase": "TEST", "params": positive}

PLAIN_FUNCTIONS = """
    AbsVal Acos Acosh Asin Asinh Atan Atanh BNLL Ceil Cos Cosh Erf Exp Floor Gelu GeluApproximation HardSwish Identity
    Log Mish Not ReLU ReLU6 Reciprocal Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan TanH
"""
FUNCTIONS = [
    case(name, settings, sweep)
    for name, settings in {
        **dict.fromkeys(PLAIN_FUNCTIONS.split(), ""),
        "Celu": "celu: alpha: 1.3",
        "Clip": "clip: min: -0.7 max: 1",
        "ELU": "elu: alpha: 1.67 lambda: 1.05",
        "ELU/negative": "elu: alpha: -0.3",
        "Exp/base": "exp: base: 3 scale: 0.7 shift: 0.3",
        "HardSigmoid": "hard_sigmoid: alpha: 0.3 beta: 0.4",
        "Log/base": "log: base: 10 scale: 0.7 shift: 1.3",
        "Power": "power: power: 1.7 scale: 0.7 shift: 1.3",
        "Power/affine": "power: scale: 0.7 shift: 1.3",
        "Power/constant": "power: power: 1.7 scale: 0 shift: 1.3",
        "Power/cube": "power: power: 3 scale: 0.7",
        "Power/fourth": "power: power: 4",
        "Power/reciprocal": "power: power: -1",
        "Power/root": "power: power: 0.5 scale: 0.7 shift: 1.3",
        "ReLU/leaky": "relu: negative_slope: 0.1",
        "ReLU/negative": "relu: negative_slope: -0.3",
        "ReLU6/leaky": "relu6: negative_slope: 0.1",
        "ReLU6/limits": "relu6: min_value: 0.3 max_value: 2.5",
        "Selu": "selu: alpha: 1.7 gamma: 1.1",
        "Shrink": "shrink: bias: 0.3 lambd: 1",
        "Swish": "swish: beta: 1.3",
        "Threshold": "threshold: threshold: 0.5",
        "ThresholdedRelu": "thresholded_relu: alpha: 0.5",
    }.items()
]
ELEMENTWISE = [
    case("Axpy", "", (2, 3, 1, 1), *TWO),
    case("Bias"),
    case("Bias/bottom", "bias: axis: 2", IMAGES, (9, 10)),
    case("ChannelsPReLU"),
    case("Dropout", "dropout: dropout_ratio: 0.3"),
    case("Dropout/test", phase="TEST"),
    case("Dropout/unscaled_test", "dropout: dropout_ratio: 0.3 scale_train: false", phase="TEST"),
    case("Eltwise/div", "eltwise: operation: DIV", *THREE),
    case("Eltwise/max", "eltwise: operation: MAX", TIES, TIES, IMAGES),
    case("Eltwise/min", "eltwise: operation: MIN", TIES, TIES, IMAGES),
    case("Eltwise/prod", "eltwise: operation: PROD", *THREE),
    case("Eltwise/sum", "eltwise: coeff: [1, -0.7, 1.3]", *THREE),
    case("PReLU"),
    case("PReLU/shared", "prelu: channel_shared: true"),
    case("Scale", "scale: bias_term: true"),
    case("Scale/bottom", "scale: axis: 0", IMAGES, (2, 3)),
    case("Shift", "", IMAGES, (2, 3, 1, 1)),
    case("Split", tops=3),
]
PRODUCTS = [
    case("Convolution", f"{CONV} pad: 1"),
    case("Convolution/3d", "convolution: num_output: 4 kernel_size: 2", VIDEO),
    case("Convolution/depthwise", "convolution: num_output: 3 group: 3 kernel_size: 3 pad: 1"),
    case("Convolution/dilated", f"{CONV} dilation: 2"),
    case("Convolution/grouped", f"{CONV} group: 2", (2, 6, 5, 6)),
    case("Convolution/long_chains", f"{CONV} pad: 1", (2, 70, 4, 3)),
    case("Convolution/many_pixels", f"{CONV} pad: 1", (3, 3, 36, 40)),  # the weights' gradient is summed in blocks
    case("Convolution/strided_two_bottoms", f"{CONV} stride: 2 pad: 1", *TWO, tops=2),
    case("Convolution/uneven_pads", f"{CONV} {SIDES}"),
    case("Convolution/winograd_4", f"{WINOGRAD} pad: 1", (2, 32, 6, 6)),
    case("Convolution/winograd_5x5", "convolution: num_output: 20 kernel_size: 5 pad: 2", (2, 20, 6, 6)),
    case("Convolution/winograd_6", f"{WINOGRAD} pad: 1", (2, 32, 9, 10)),
    case("Convolution/winograd_dilated", f"{WINOGRAD} pad: 2 dilation: 2", (2, 32, 8, 8)),
    case("ConvolutionDepthwise", "convolution: kernel_size: 3 stride: 2 pad: 1"),
    case("Correlation", "correlation: pad: 3 kernel_size: 3 max_displacement: 2 stride_2: 2", *TWO, backward=False),
    case("Deconvolution", f"{CONV} stride: 2 pad: 1"),
    case("Deconvolution/adj", f"{CONV} stride: 2 pad_mode: SAME adj: 1"),
    case("Deconvolution/depthwise", "convolution: num_output: 3 group: 3 kernel_size: 4 stride: 2 pad: 1"),
    case("DepthwiseConvolution", "convolution: num_output: 3 group: 3 kernel_size: 3 pad: 1 relu: true"),
    case("Embed", "embed: input_dim: 5 num_output: 7", LABELS),
    case("Im2col", "convolution: kernel_size: 3 pad: 1"),
    case("InnerProduct", "inner_product: num_output: 7", (5, 6, 9, 10)),
    case(
        "InnerProduct/subnormal",
        "inner_product: num_output: 7",
        (5, 9),
        params=lambda *n: signed(*n, low=-127, high=-124),
    ),
    case("InnerProduct/transposed", "inner_product: num_output: 270 transpose: true relu: true", (270, 5)),
    case("LSTM", "recurrent: num_output: 5", SEQUENCE, CONT, (2, 4), params=small),
    case(
        "LSTM/exposed",
        "recurrent: num_output: 5 expose_hidden: true",
        SEQUENCE,
        CONT,
        STATE,
        STATE,
        tops=3,
        params=small,
    ),
    case("LSTMUnit", "", STATE, (1, 2, 20), whole(2, 1, 2), tops=2),
    case("NdConvolution", "convolution: num_output: 4 kernel_shape { dim: [2, 2, 2] }", VIDEO),
    case("RNN", "recurrent: num_output: 5", SEQUENCE, CONT, (2, 4), params=small),
    case("RNN/exposed", "recurrent: num_output: 5 expose_hidden: true", SEQUENCE, CONT, STATE, tops=2, params=small),
]
NORMALIZATIONS = [
    case("BN/pspnet", "bn: momentum: 0.8"),
    case("BN/pspnet_frozen", "bn: frozen: true", **FIXED_STATISTICS),
    case("BN/segnet", "bn: bn_mode: LEARN", tops=3),
    case("BN/segnet_inference", "bn: bn_mode: INFERENCE"),
    case("BatchNorm"),
    case("BatchNorm/intel", "batch_norm: use_weight_bias: true bias_term: false relu: true", **FIXED_STATISTICS),
    case("BatchNorm/nvidia", "batch_norm: scale_bias: true"),
    case("BatchNorm/nvidia_test", "batch_norm: scale_bias: true", **FIXED_STATISTICS),
    case("BatchNorm/test", **FIXED_STATISTICS),
    case("ChannelNorm", "", DEEP),
    case("DataAugmentation"),
    case("LRN", "lrn: alpha: 0.3 k: 1.3", DEEP),
    case("LRN/opencv", "lrn: alpha: 0.3 bias: 1.7 norm_by_size: false", DEEP),
    case("LRN/power", "lrn: alpha: 0.3 beta: 0.6", DEEP),
    case("LRN/within", "lrn: alpha: 0.3 local_size: 3 beta: 0.5 norm_region: WITHIN_CHANNEL"),
    case("MVN", "mvn: eps: 0.001"),
    case("MVN/mean_across", "mvn: across_channels: true normalize_variance: false"),
    case("Normalize"),
    case("Normalize/channels", "norm: across_spatial: false channel_shared: false", DEEP),
    case("NormalizeBBox"),
    case("SoftMax", "", DEEP),
    case("Softmax", "", DEEP),
    case("Softmax/last_axis", "softmax: axis: -1", (3, 131)),
    case("Softmax/log", "softmax: log_softmax: true", DEEP),
]
POOLS = [
    case("NdPooling", "pooling: pool: AVE kernel_shape { dim: [2, 2, 3] } stride_shape { dim: [1, 2, 2] }", VIDEO),
    case("PSROIPooling", "psroi_pooling: spatial_scale: 0.7 output_dim: 2 group_size: 2", (2, 8, 9, 10), regions),
    case("Pooling/3d", "pooling: pool: AVE kernel_size_3d: 2 stride_3d: 2 pad_3d: 1 avg_include_pad: false", VIDEO),
    case("Pooling/average", f"{WINDOW} pad: 1 pool: AVE"),
    case("Pooling/average_global", "pooling: pool: AVE global_pooling: true"),
    case("Pooling/average_same", f"{WINDOW} pool: AVE pad_mode: SAME"),
    case("Pooling/max", f"{WINDOW} pad: 1", tops=2),
    case("Pooling/max_global", "pooling: global_pooling: true"),
    case("Pooling/max_ties", f"{WINDOW} pad: 1", TIES, tops=2),
    case("Pooling/stochastic", f"{WINDOW} pool: STOCHASTIC", positive(*IMAGES)),
    case("Pooling/stochastic_test", f"{WINDOW} pool: STOCHASTIC", positive(*IMAGES), phase="TEST"),
    case("Pooling/sum", f"{WINDOW} pool: SUM {SIDES}"),
    case("ROIPooling", "roi_pooling: pooled_h: 2 pooled_w: 3 spatial_scale: 0.7", IMAGES, regions),
    case("Reduction/asum", "reduction: operation: ASUM axis: 2 coeff: 0.7"),
    case("Reduction/mean", "reduction: operation: MEAN axis: 2 coeff: -1.3"),
    case("Reduction/sum", "", (2, 4500)),  # a tree of three levels
    case("Reduction/sumsq", "reduction: operation: SUMSQ axis: 2 coeff: 0.7"),
    case("SPP", "spp: pyramid_height: 2"),
    case("SPP/average", "spp: pyramid_height: 2 pool: AVE"),
]
RESIZES = [
    case("Accum", "accum: top_height: 11 top_width: 13", ONE, SMALL),
    case("CropAndResize", "crop_and_resize: height: 3 width: 4", ONE, positive(1, 1, 5, 7, high=0)),
    case("FlowWarp", "", IMAGES, signed(2, 2, 9, 10)),
    case("Interp/any_size", "interp: height: 13 width: 6 pad_beg: -1"),
    case("Interp/shrink", "interp: shrink_factor: 3", (2, 3, 7, 10)),
    case("Interp/zoom", "interp: zoom_factor: 3"),
    case("MaxUnpool", "", SMALL, whole(20, *SMALL), (1, 2, 4, 5)),
    case("Resample", "resample: type: LINEAR height: 13 width: 7"),
    case("Resize/aligned", "resize: interpolation: bilinear height: 13 width: 7 align_corners: true"),
    case("Resize/bilinear", "resize: interpolation: bilinear height: 13 width: 7"),
    case("Resize/centred", "resize: interpolation: opencv_linear height: 13 width: 7"),
    case("Resize/nearest", "resize: interpolation: nearest zoom_factor_x: 2.5 zoom_factor_y: 0.7"),
    case("Resize/nearest_aligned", "resize: interpolation: nearest height: 13 width: 7 align_corners: true"),
    case("Resize/nearest_centred", "resize: interpolation: nearest height: 13 width: 7 half_pixel_centers: true"),
    case("Upsample/segnet", "upsample: scale: 2", SMALL, whole(48, *SMALL)),
    case("Upsample/yolo", "upsample: scale: 3"),
]
ARRANGEMENTS = [
    case("ArgMax", "argmax: top_k: 3"),
    case("ArgMax/values", "argmax: axis: 2 top_k: 2 out_max_val: true", TIES),
    case("BatchReindex", "", (5, 7), LABELS),
    case("Concat", "", IMAGES, (2, 1, 9, 10)),
    case("Crop", "crop: offset: [1, 2]", IMAGES, SMALL),
    case("CropCenter", "crop_center: crop_size: [0, 0, 1, 2]"),
    case("DepthToSpace", "depth_to_space: blocksize: 2", (2, 8, 2, 3)),
    case("DepthToSpace/crd", "depth_to_space: blocksize: 2 mode: CRD", (2, 8, 2, 3)),
    case("Filter", "", (4, 3, 2), fixed([1, 0, -2, 1])),
    case("Flatten"),
    Case("Parameter", "parameter_param { shape { dim: [3, 4] } }", ()),
    case("Permute", "permute: order: [0, 2, 3]"),
    case("Reorg", "reorg: stride: 2", (2, 4, 6, 4)),
    case("Reorg/reverse", "reorg: stride: 2 reverse: true", (2, 8, 2, 3)),
    case("Reshape", "reshape: shape { dim: [0, -1, 6] }"),
    case("ShuffleChannel", "shuffle_channel: group: 2", DEEP),
    case("Slice", "slice: axis: 2 slice_point: [1, 3]", tops=3),
    case("SpaceToDepth", "space_to_depth: blocksize: 2", (2, 4, 6, 4)),
    case("Tile", "tile: tiles: 3"),
]
LOSSES = [
    case("Accuracy", "accuracy: top_k: 2 ignore_label: 3", whole(4, *SCORES), LABELS, tops=2, backward=False),
    case("ContrastiveLoss", "contrastive_loss: margin: 17.3", (7, 70), (7, 70), whole(2, 7)),
    case("ContrastiveLoss/legacy", "contrastive_loss: margin: 290 legacy_version: true", (7, 70), (7, 70), whole(2, 7)),
    case("EuclideanLoss", "", (3, 70), (3, 70)),
    case("HingeLoss", "", SCORES, LABELS),
    case("HingeLoss/l2", "hinge_loss: norm: L2", SCORES, LABELS),
    case("InfogainLoss", "loss: ignore_label: 2", SCORES, LABELS, positive(5, 5)),
    case("MultinomialLogisticLoss", "", positive(*SCORES, high=0), LABELS),
    case("SigmoidCrossEntropyLoss", "", SCORES, positive(*SCORES, high=0)),
    case("SigmoidCrossEntropyLoss/valid", "loss: ignore_label: 2 normalization: VALID", (3, 5), whole(3, 3, 5)),
    case("SmoothL1Loss", "smooth_l1_loss: sigma: 1.3", (3, 5), (3, 5)),
    case("SmoothL1Loss/quadratic", "smooth_l1_loss: sigma: 1.3", signed(3, 2, high=-2), signed(3, 2, high=-2)),
    case("SmoothL1Loss/weighted", "smooth_l1_loss: sigma: 1.3", SCORES, SCORES, positive(*SCORES), positive(*SCORES)),
    case("SoftmaxWithLoss", "", SCORES, LABELS, tops=2),
    *(
        case(f"SoftmaxWithLoss/{mode.lower()}", f"loss: ignore_label: 1 normalization: {mode}", IMAGES, PIXEL_LABELS)
        for mode in ("BATCH_SIZE", "FULL", "NONE", "VALID")
    ),
    case("SoftmaxWithLoss/pre_fixed", "loss: normalization: PRE_FIXED pre_fixed_normalizer: 7.3", SCORES, LABELS),
    case(
        "SoftmaxWithLoss/weighted",
        "loss: weight_by_label_freqs: true class_weighting: [0.3, 1.7, 2.1]",
        IMAGES,
        PIXEL_LABELS,
    ),
]
YOLO, REGION = signed(2, 3, 4, 16, high=1), "region: classes: 3 anchors: 2 thresh: 0.1"
DETECTION = [
    each._replace(backward=False, params=positive)
    for each in [
        case("DetectionOutput/centre", f"{SSD} code_type: CENTER_SIZE", *ssd_bottoms()),
        case("DetectionOutput/corner", f"{SSD} code_type: CORNER share_location: false", *ssd_bottoms(3)),
        case(
            "DetectionOutput/corner_size",
            f"{SSD} code_type: CORNER_SIZE variance_encoded_in_target: true",
            *ssd_bottoms(),
        ),
        case(
            "DetectionOutput/pixels",
            f"{SSD} code_type: CENTER_SIZE normalized_bbox: false clip: true",
            *ssd_bottoms(size=16),
            IMAGES,
        ),
        case("PriorBox", PRIOR_BOX, SMALL, IMAGES),
        case("PriorBox/steps", f"{PRIOR_BOX} step: 2.3 img_size: 11 offset: 0.3 clip: true flip: false", SMALL, IMAGES),
        case("PriorBoxClustered", f"prior_box: width: [2.3, 9.7] height: [3.1, 1.3] {VARIANCES}", SMALL, IMAGES),
        case("Proposal/one_scale", PROPOSAL, *RPN, tops=2),
        case("Proposal/two_scales", PROPOSAL, *RPN[:2], fixed([[60.5, 75.25, 1.3, 1.7]]), tops=2),
        case("Region/logistic", f"{REGION} logistic: true scale_x_y: 1.2", YOLO, IMAGES),
        case("Region/new_coords", f"{REGION} logistic: true new_coords: 1", positive(2, 3, 4, 16, high=0)),
        case("Region/softmax", f"{REGION} softmax: true nms_threshold: 0.3", YOLO),
    ]
]
CASES = [*FUNCTIONS, *ELEMENTWISE, *PRODUCTS, *NORMALIZATIONS, *POOLS, *RESIZES, *ARRANGEMENTS, *LOSSES, *DETECTION]

STATISTICS = signed(3), positive(3), positive(1)
# isobrew.dnn puts these in the place of the type after the colons.
OPENCV_CASES = [
    case("opencv::BatchNorm", weights=STATISTICS),
    case("opencv::BatchNorm/own_statistics", "batch_norm: use_global_stats: false", weights=STATISTICS),
    case("opencv::Eltwise", "eltwise: coeff: [1, -0.7, 1.3]", IMAGES, (2, 3, 1, 1), IMAGES),
    case("opencv::MVN", "mvn: eps: 0.001"),
    case("opencv::MVN/mean_across", "mvn: across_channels: true normalize_variance: false"),
    case("opencv::PriorBox", PRIOR_BOX, SMALL, IMAGES),
    case("opencv::Proposal", PROPOSAL, *RPN, tops=2),
    case("opencv::Reshape", "reshape: shape { dim: [6, 15] }"),
    case("opencv::Scale", "scale: bias_term: true", weights=(signed(3), signed(3))),
    case("opencv::Scale/bottom", "scale: axis: 0", IMAGES, (2, 3, 1, 1)),
]
