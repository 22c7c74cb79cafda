"""FlowNet2's layers, by OpenCV's rules."""

from . import channel_norm, correlation, data_augmentation, flow_warp, resample  # noqa: F401
