"""SSD."""

from . import detection_output, normalize, permute, prior_box, relu6, training  # noqa: F401
