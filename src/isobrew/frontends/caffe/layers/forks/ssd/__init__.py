"""SSD."""

from . import annotated_data, detection_evaluate, detection_output, multibox_loss, normalize, permute, prior_box, relu6  # noqa: F401
