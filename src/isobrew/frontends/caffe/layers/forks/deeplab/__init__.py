"""DeepLab and PSPNet."""

from . import image_seg_data, interp, seg_accuracy  # noqa: F401
