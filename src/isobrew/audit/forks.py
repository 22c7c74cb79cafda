"""Which of Caffe's forks a prototxt was written for, told from its text so that it need not load."""

import re

from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES

OPENCV_FIELDS = """
    adj adj_h adj_w ave_pool_padded_area group_by_classes loc_pred_transposed log_softmax max_value min_value
    norm_by_size normalized_bbox offset_h offset_w pad_b pad_l pad_r pad_t
"""
# What no layer class can state: the forks' fields.
OTHER_MARKS = {
    Fork.MASTER: "round_mode",
    Fork.FAST_RCNN: "scale_train",
    Fork.DEEPLAB: "slope_filler",
    Fork.SEGNET: "bn_mode shift_filler upsample_h upsample_w pad_out_h sample_weights_test",
    Fork.PULL_REQUEST_3057: "ceil_mode",
    Fork.INTEL: "quantization_param avg_include_pad",
    Fork.NVCAFFE: "default_forward_type default_forward_math forward_type forward_math scale_bias",
    Fork.OPENCV: OPENCV_FIELDS,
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
    found = {fork.value: [mark for mark in _marks(fork) if mark in words] for fork in Fork}
    return {fork: marks for fork, marks in found.items() if marks}


def _marks(fork: Fork) -> list[str]:
    types = sorted(name for name, layer in LAYER_TYPES.items() if layer.fork is fork)
    return list(dict.fromkeys(types + OTHER_MARKS.get(fork, "").split()))
