"""Bad settings and shapes are refused with the layer's name and the cause, before any kernel runs."""

import numpy as np
import pytest
from layer_support import IMAGES, Case, build, run_pass

from isobrew.errors import ModelError

OTHER = (2, 3, 5, 7)
DETECTION = "detection_output_param { num_classes: 2 }"
REFUSED = [
    (Case("Clip", "clip_param { min: 2 max: 1 }"), "min 2 is above max 1"),
    (Case("Clip"), "both min and max"),
    (Case("Exp", "exp_param { base: 0 }"), "base must be positive"),
    (Case("Log", "log_param { base: 1 }"), "base must not be 1"),
    (Case("Dropout", "dropout_param { dropout_ratio: 1 }"), "dropout_ratio"),
    (Case("Pooling"), "kernel_size"),
    (Case("Pooling", "pooling_param { kernel_h: 2 }"), "both kernel_h and kernel_w"),
    (Case("Pooling", "pooling_param { kernel_size: 2 stride: 0 }"), "stride"),
    (Case("Pooling", "pooling_param { kernel_size: 7 }"), "does not fit"),
    (Case("Pooling", "pooling_param { kernel_size: 2 stride: 4000000000 }"), "too many"),
    (Case("Pooling", "pooling_param { kernel_size: 2 pad: 2 }"), "pad"),
    (Case("Pooling", "pooling_param { kernel_size: 2 global_pooling: true }"), "global_pooling"),
    (Case("Pooling", "pooling_param { kernel_size: 2 pad: 1 pool: STOCHASTIC }"), "no pad"),
    (Case("Pooling", "pooling_param { kernel_size: 2 pool: AVE }", tops=2), "second top"),
    (Case("Pooling", "pooling_param { kernel_size: 2 round_mode: FLOOR ceil_mode: true }"), "contradict"),
    (Case("Pooling", "pooling_param { kernel_size: 2 }", [(3, 5, 6)]), "4 axes"),
    (Case("LRN", "lrn_param { local_size: 4 }"), "local_size"),
    (Case("LRN", "", [(2, 3)]), "4 axes"),
    (Case("Softmax", "", [(3,)]), "axis 1"),
    (Case("PReLU", "", [(3,)]), "2 axes"),
    (Case("Scale", "", [IMAGES, (5,)]), "does not match"),
    (Case("Bias", "bias_param { num_axes: 4 }"), "num_axes"),
    (Case("Eltwise", "", [IMAGES, (2, 3, 5, 1)]), "differ"),
    (Case("Eltwise", "eltwise_param { coeff: 1 }", [IMAGES] * 2), "coeff"),
    (Case("Axpy", "", [(2, 1), IMAGES, IMAGES]), "each channel"),
    (Case("Concat", "", [IMAGES, OTHER]), "differ outside axis 1"),
    (Case("Concat", "concat_param { axis: 1 concat_dim: 1 }"), "not both"),
    (Case("Slice", tops=2), "equal parts"),
    (Case("Slice", "slice_param { slice_point: 4 }", tops=2), "beyond"),
    (Case("Slice", "slice_param { slice_point: [2, 1] }", tops=3), "rising"),
    (Case("Tile"), "tiles"),
    (Case("Crop", "", [IMAGES, OTHER]), "outside"),
    (Case("Crop", "crop_param { offset: [0, 0, 0] }", [IMAGES] * 2), "offset"),
    (Case("CropCenter", "crop_center_param { crop_size: [0, 0, 3, 3] }"), "more than half"),
    (Case("Flatten", "flatten_param { axis: 3 end_axis: 0 }"), "end_axis"),
    (Case("Reshape", "reshape_param { shape { dim: [7, -1] } }"), "no value for the -1"),
    (Case("Reshape", "reshape_param { shape { dim: [0, 0, 0, 0, 0] } }"), "no axis"),
    (Case("Reshape", "reshape_param { shape { dim: 7 } }"), "180 elements"),
    (Case("Permute", "permute_param { order: [1, 1] }"), "repeats"),
    (Case("Permute", "permute_param { order: 4 }"), "out of range"),
    (Case("Upsample", "upsample_param { scale: 0 }"), "scale"),
    (Case("Upsample", "upsample_param { pad_out_h: true }"), "takes no pad_out_h"),
    (Case("Upsample", "upsample_param { upsample_h: 9 }", [IMAGES] * 2), "upsample_w"),
    (Case("Upsample", "", [IMAGES, OTHER]), "differ"),
    (Case("BN"), "nothing says which"),
    (Case("BN", "bn_param { bn_mode: LEARN frozen: true }"), "mixes"),
    (Case("Interp"), "zoom_factor"),
    (Case("Interp", "interp_param { zoom_factor: 2 pad_end: -5 }"), "leave nothing"),
    (Case("ShuffleChannel", "shuffle_channel_param { group: 2 }"), "must divide"),
    (Case("ShuffleChanel"), 'did you mean "ShuffleChannel"'),
    (Case("Interp", "interp_param { zoom_facter: 2 }"), 'did you mean "zoom_factor"'),
    (Case("Convolution", "convolution_param { fusion_type: SUM_FUSION }"), 'unknown field "fusion_type"'),
    (Case("Convolution", "convolution_param { kernel_size: 1 pad_shape { dim: 1 } }"), "NdConvolution"),
    (Case("NdPooling", "pooling_param { kernel_shape { dim: [2, 2] } stride: 2 }"), "stride has no effect"),
    (Case("NdPooling", "pooling_param { kernel_shape { dim: 2 } }"), "1 values for 2"),
    (Case("BatchNorm", "batch_norm_param { stats_batch_size: 3 }"), "stats_batch_size 3 must divide"),
    (Case("ROIPooling", "roi_pooling_param { pooled_h: 1 pooled_w: 1 }", [IMAGES, (2, 4)]), "regions"),
    (Case("PSROIPooling", "", [IMAGES, (2, 5)]), "spatial_scale"),
    (Case("Proposal", "proposal_param { ratio: 1 scale: 8 }", [IMAGES, IMAGES, (1, 4)]), "one image"),
    (Case("MultiBoxLoss", "multibox_loss_param { num_classes: 2 }"), "4 to 6 bottom"),
    (Case("Data", 'data_param { source: "db" batch_size: 1 } transform_param { expand_param {} }', ()), "SSD's expand"),
    (Case("PriorBox", "", [IMAGES] * 2), "min_size"),
    (Case("PriorBox", "prior_box_param { min_size: 2 max_size: 2 }", [IMAGES] * 2), "max_size"),
    (Case("PriorBox", "prior_box_param { min_size: 2 step_h: 2 }", [IMAGES] * 2), "step_w"),
    (Case("DetectionOutput", DETECTION, [(1, 8), (1, 6), (1, 2, 8)]), "confidences"),
    (Case("DetectionOutput", DETECTION, [(1, 8), (1, 4), (1, 16)]), "priors"),
]


@pytest.mark.parametrize(("case", "cause"), REFUSED, ids=[str(case) for case, _ in REFUSED])
def test_a_bad_layer_is_refused(case, cause):
    with pytest.raises(ModelError, match=f'test.prototxt:.*"subject".*{cause}'):
        build(case)


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("kind", ["BatchNorm", "Scale", "Bias", "PReLU"])
def test_parameters_do_not_stretch_to_another_number_of_channels(kind, channels):
    with pytest.raises(ModelError, match=rf'"subject".*\(2, {channels}, 5, 6\)'):
        run_pass(build(Case(kind)), [np.zeros((2, channels, 5, 6))])
