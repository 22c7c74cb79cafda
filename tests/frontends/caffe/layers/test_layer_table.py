"""Gradients and bits of the layers that nets are built from, over their settings."""

import numpy as np
import pytest
from layer_support import IMAGES, Case, build, check_bits, check_gradients, positive, run_pass, shape_of

from isobrew.plan.planner import make_plan
from isobrew.plan.program import Program
from isobrew.runtime.dynamic_axes import InputShapes, ShapeHistory
from isobrew.runtime.tracer import Tracer

WIDE = (2, 19, 7, 6)  # more channels than a vector holds
TWO, THREE = (IMAGES,) * 2, (IMAGES,) * 3
VIDEO = (2, 3, 4, 5, 6)
# Integers, which get no gradient: regions inside the map, over its edge, outside it, inverted and far larger.
ROIS = np.array([[0, 1, 3, 9, 8], [1, 5, -3, 19, 7], [1, 40, 40, 50, 50], [0, 7, 7, 2, 2], [1, -50, -9, 90, 40]])
MASK = np.random.default_rng(0).permuted(np.tile(np.arange(120), (2, 3, 1)), axis=2)[..., :30].reshape(IMAGES)
SMOOTH = "smooth_l1_loss_param { sigma: 1.5 }"


def pooling(settings, *bottoms, **rest):
    return Case("Pooling", f"pooling_param {{ {settings} }}", bottoms or (WIDE,), **rest)


# PoCL compiles slowly, so OpenCL gets these alone: one for each way in which a layer uses the primitives.
BROAD = [
    pooling("kernel_size: 3 stride: 2 pad: 1", tops=2),
    pooling("pool: AVE kernel_size: 3 stride: 2"),
    pooling("pool: STOCHASTIC kernel_size: 3 stride: 2", positive(*WIDE)),
    Case("BatchNorm", "", (WIDE,)),
    Case("LRN", "", (WIDE,)),
    Case("Softmax", "", (WIDE,)),
    Case("Dropout", "dropout_param { dropout_ratio: 0.3 }"),
    Case("Power", "power_param { power: 1.7 scale: 0.5 shift: 3 }"),
    Case("Concat", "", (IMAGES, (2, 1, 5, 6))),
    Case("Upsample", "upsample_param { scale: 2 }"),
    Case("Interp", "interp_param { zoom_factor: 3 }"),
]
REGIONS = [
    Case("ROIPooling", "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }", ((2, 3, 4, 6), ROIS)),
    Case(
        "PSROIPooling", "psroi_pooling_param { spatial_scale: 0.5 output_dim: 2 group_size: 2 }", ((2, 8, 5, 6), ROIS)
    ),
    Case("Upsample", "", (IMAGES, MASK)),
]
FORKS = [
    Case("Interp", "interp_param { height: 7 width: 4 pad_beg: -1 }"),
    Case("Interp", "interp_param { shrink_factor: 2 pad_end: -1 }", ((2, 3, 6, 8),)),
    Case("ShuffleChannel", "shuffle_channel_param { group: 3 }", ((2, 12, 2, 3),)),
    Case("ReLU6", "relu6_param { negative_slope: 0.1 }", (positive(*IMAGES) * 10 - 10,)),
    Case("ELU", "elu_param { alpha: 1.67 lambda: 1.05 }"),
    Case("Dropout", "dropout_param { scale_train: false }", phase="TEST"),
    Case("BN", "bn_param { bn_mode: LEARN }"),
    Case("BN", "bn_param { bn_mode: INFERENCE }"),
    Case("BN", "bn_param { momentum: 0.8 }"),
    Case("BN", "bn_param { frozen: true }"),
    Case("BatchNorm", "batch_norm_param { scale_bias: true }"),
    Case("BatchNorm", "batch_norm_param { use_weight_bias: true bias_term: false relu: true }", phase="TEST"),
    Case("ConvolutionDepthwise", "convolution_param { kernel_size: 3 stride: 2 pad: 1 }"),
    Case("DepthwiseConvolution", "convolution_param { num_output: 3 group: 3 kernel_size: 2 relu: true }"),
    Case("InnerProduct", "inner_product_param { num_output: 7 relu: true negative_slope: 0.1 }"),
    Case("NdConvolution", "convolution_param { num_output: 2 kernel_shape { dim: [1, 2, 3] } }", (VIDEO,)),
    Case("NdPooling", "pooling_param { kernel_shape { dim: [1, 2, 3] } stride_shape { dim: [1, 2, 2] } }", (VIDEO,)),
    pooling("pool: AVE kernel_size_3d: 2 stride_3d: 2 pad_3d: 1 avg_include_pad: false", VIDEO),
    Case("SmoothL1Loss", SMOOTH, (*TWO, MASK % 2, MASK % 3)),
    Case(
        "SoftmaxWithLoss",
        "loss_param { weight_by_label_freqs: true class_weighting: [1, 2, 4] }",
        (IMAGES, MASK[:, 0] % 3),
    ),
]
CASES = [
    *BROAD,
    *REGIONS,
    *FORKS,
    *(Case(name) for name in ("ReLU", "Sigmoid", "TanH", "AbsVal", "BNLL", "ELU", "Threshold", "Flatten", "PReLU")),
    Case("ReLU", "relu_param { negative_slope: 0.1 }"),
    Case("ReLU", "relu_param { negative_slope: -0.5 }"),
    Case("ELU", "elu_param { alpha: -0.5 }"),
    Case("Clip", "clip_param { min: -0.5 max: 1 }"),
    Case("Swish", "swish_param { beta: 1.5 }"),
    Case("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }"),
    Case("Log", "log_param { base: 10 scale: 2 shift: 1 }", (positive(*IMAGES),)),
    Case("Power", "power_param { power: 3 scale: 2 }"),
    Case("Power", "power_param { power: -2 }", (positive(*IMAGES),)),
    Case("Power", "power_param { power: 0.5 shift: 1 }", (positive(*IMAGES),)),
    Case("Power", "power_param { scale: 0 shift: 2 power: 2 }"),
    Case("Dropout", phase="TEST"),
    pooling("kernel_size: 2 stride: 2"),
    pooling("kernel_h: 6 kernel_w: 5 stride_h: 1 stride_w: 2 pad_h: 2 pad_w: 0 round_mode: FLOOR"),
    pooling("global_pooling: true"),
    pooling("pool: AVE kernel_size: 3 stride: 2 pad: 1"),
    pooling("pool: AVE kernel_size: 2 stride: 3 ceil_mode: false"),
    pooling("pool: AVE global_pooling: true", (2, 3, 9, 11)),
    pooling("pool: STOCHASTIC kernel_size: 3 stride: 2", positive(*IMAGES), phase="TEST"),
    Case("BatchNorm", phase="TEST"),
    Case("BatchNorm", "", ((70, 3),)),
    Case("BatchNorm", "", ((5,),)),
    Case("LRN", "lrn_param { local_size: 3 beta: 0.6 k: 2 }"),
    Case("LRN", "lrn_param { local_size: 3 beta: 0.5 norm_region: WITHIN_CHANNEL }"),
    Case("Softmax", "softmax_param { axis: -1 }", ((3, 131),)),
    Case("Scale", "scale_param { bias_term: true }"),
    Case("Scale", "scale_param { num_axes: 0 }"),
    Case("Scale", "scale_param { axis: 0 bias_term: true }", (IMAGES, (2, 3))),
    Case("Bias", "bias_param { axis: 2 num_axes: -1 }"),
    Case("Bias", "", (IMAGES, (3, 5))),
    Case("PReLU", "prelu_param { channel_shared: true }"),
    Case("PReLU", "", ((2, 3, 2, 2, 2),)),
    Case("Eltwise", "eltwise_param { coeff: 1 coeff: -0.5 coeff: 2 }", THREE),
    Case("Eltwise", "eltwise_param { operation: PROD }", THREE),
    Case("Eltwise", "eltwise_param { operation: MAX }", THREE),
    Case("Axpy", "", ((2, 3, 1, 1), *TWO)),
    Case("Normalize"),
    Case("Normalize", "norm_param { across_spatial: false channel_shared: false }"),
    Case("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 9 } }"),
    Case("Permute", "permute_param { order: 0 order: 2 order: 3 }"),
    Case("Concat", "concat_param { axis: -1 }", (IMAGES, (2, 3, 5, 1), IMAGES)),
    Case("Concat"),
    Case("Slice", "slice_param { axis: 2 slice_point: 1 slice_point: 3 }", tops=3),
    Case("Tile", "tile_param { tiles: 3 }"),
    Case("Crop", "crop_param { offset: 1 offset: 2 }", (IMAGES, (1, 1, 3, 3))),
    Case("CropCenter", "crop_center_param { crop_size: [0, 0, 1, 2] }"),
    Case("Split", tops=3),
    Case("Parameter", "parameter_param { shape { dim: 3 dim: 4 } }", ()),
    Case("PriorBox", "prior_box_param { min_size: 2 aspect_ratio: 2 }", TWO),
    Case("Convolution", "convolution_param { num_output: 4 kernel_size: 3 stride: 2 pad: 1 }", TWO, tops=2),
    Case("Deconvolution", "convolution_param { num_output: 6 kernel_size: 3 stride: 2 group: 3 }"),
    Case("Im2col", "convolution_param { kernel_size: 2 dilation: 2 pad: 1 }"),
    Case("InnerProduct", "inner_product_param { num_output: 7 }"),
    Case("InnerProduct", "inner_product_param { num_output: 7 axis: 2 transpose: true bias_term: false }"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_gradients_agree_with_finite_differences(case):
    check_gradients(case)


@pytest.mark.parametrize(
    ("case", "device"),
    [*((case, name) for name in ("cpu", "cuda") for case in CASES), *((case, "opencl") for case in BROAD + REGIONS)],
    ids=str,
    indirect=["device"],
)
def test_bits_are_the_references(case, device):
    check_bits(case, device)


def resized(case, batch, growth):
    """Its bottoms with another batch size and larger images."""
    shapes = map(shape_of, case.bottoms)
    return [positive(batch, channels, height + growth, width + growth) for _, channels, height, width in shapes]


def ones(tops):
    return map(np.ones_like, tops)


@pytest.mark.parametrize("case", BROAD, ids=str)
def test_an_empty_batch_passes_through(case):
    found = run_pass(build(case), resized(case, 0, 0), top_diffs=ones)
    assert {len(array) for array in (*found.tops, *found.bottom_diffs)} == {0}
    assert not any(map(np.any, found.params))


@pytest.mark.parametrize(
    "case", [*BROAD, pooling("global_pooling: true"), pooling("pool: AVE global_pooling: true")], ids=str
)
def test_sizes_are_not_compiled_into_kernels(case):
    def forms(batch, growth):
        net = build(case)
        shapes = InputShapes(ShapeHistory(), may_vary=False)
        trace, step = Tracer(net.device(), shapes, (), keeps_all=True), net.steps[-1]
        for blob, array in zip(step.bottoms, resized(case, batch, growth), strict=True):
            blob.reshape(*array.shape)
        step.trace_backward(trace, step.trace_forward(trace)[0], {})
        inputs = {value: given.placed for value, given in trace.inputs.items()}
        plan = make_plan(Program(inputs, [*trace.written.values(), *trace.updates.values()]), lambda columns: 16)
        return {kernel.spec for kernel in plan.main.kernels}

    assert forms(7, 4) == forms(9, 8)  # sizes whose trees of sums are equally deep
