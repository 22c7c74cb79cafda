"""Fast and Faster R-CNN, R-FCN and PVANet."""

from . import ohem, proposal, roi_pooling, smooth_l1_loss  # noqa: F401
