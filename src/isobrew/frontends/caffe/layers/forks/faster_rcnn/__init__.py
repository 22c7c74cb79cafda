"""Fast and Faster R-CNN, R-FCN and PVANet."""

from . import proposal, roi_pooling  # noqa: F401
