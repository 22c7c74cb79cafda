"""SSD."""

from . import detection_output, normalize, prior_box  # noqa: F401
