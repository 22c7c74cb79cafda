"""Which of Caffe's forks a prototxt was written for, told from its text so that it need not load."""

import re

from isobrew.frontends.caffe.layers.forks.opencv import OPENCV_TYPES

FLOWNET = ("Accum", "ChannelNorm", "Correlation", "DataAugmentation", "FlowWarp", "Resample")
OPENCV_FIELDS = """
    adj adj_h adj_w ave_pool_padded_area group_by_classes loc_pred_transposed log_softmax max_value min_value
    norm_by_size normalized_bbox offset_h offset_w pad_b pad_l pad_r pad_t
"""
# Layer types and fields that BVLC's release 1.0 lacks. Many forks have copied them from the one named here.
FORKS = {
    "BVLC's master, after 1.0": "Clip Swish round_mode",
    "SSD (weiliu89/caffe)": "Permute Normalize PriorBox DetectionOutput AnnotatedData MultiBoxLoss DetectionEvaluate",
    "SSD with ReLU6 (chuanqi305/ssd)": "ReLU6",
    "Fast R-CNN (rbgirshick/caffe-fast-rcnn)": "ROIPooling SmoothL1Loss scale_train",
    "R-FCN (daijifeng001/caffe-rfcn)": "PSROIPooling BoxAnnotatorOHEM",
    "PVANet (sanghoon/caffe)": "Proposal",
    "DeepLab or PSPNet (hszhao/PSPNet)": "Interp SegAccuracy slope_filler",
    "SegNet (alexgkendall/caffe-segnet)": "bn_mode shift_filler upsample_h upsample_w pad_out_h sample_weights_test",
    "SegNet or PSPNet": "BN",
    "a YOLO port (ChenYingpeng/darknet2caffe) or SegNet": "Upsample",
    "ShuffleNet (farmingyard/ShuffleNet)": "ShuffleChannel ConvolutionDepthwise",
    "yonghenglh6/DepthwiseConvolution": "DepthwiseConvolution",
    "SENet (hujie-frank/SENet)": "Axpy",
    "waifu2x (lltcggie/caffe)": "CropCenter",
    "video-caffe (chuckcho/video-caffe)": "NdConvolution NdPooling",
    "BVLC's pull request 3057": "ceil_mode",
    "Intel Caffe (intel/caffe)": "quantization_param avg_include_pad",
    "NVCaffe (NVIDIA/caffe)": "default_forward_type default_forward_math forward_type forward_math scale_bias",
    "FlowNet2 (lmb-freiburg/flownet2)": " ".join(FLOWNET),
    "OpenCV's DNN module": " ".join([*sorted(OPENCV_TYPES - {*FLOWNET}), OPENCV_FIELDS]),
}
# Two forks gave these names to unrelated layers, and such fields say which is meant.
SETTLED_BY = {
    "BN": {"bn_mode", "shift_filler", "slope_filler"},
    "Upsample": {"upsample_h", "upsample_w", "pad_out_h"},
}
_TOKEN = re.compile(r"""#.*|\btype\s*:\s*["'](\w+)["']|"[^"\n]*"|'[^'\n]*'|\b([a-z_]+)\s*[:{]""")


def forks_needed(text: str) -> dict[str, list[str]]:
    """Each fork, with the layer types and fields that call for it."""
    words = {kind or field for kind, field in _TOKEN.findall(text)}
    words -= {shared for shared, signs in SETTLED_BY.items() if words & signs}
    found = {fork: [mark for mark in marks.split() if mark in words] for fork, marks in FORKS.items()}
    return {fork: marks for fork, marks in found.items() if marks}
