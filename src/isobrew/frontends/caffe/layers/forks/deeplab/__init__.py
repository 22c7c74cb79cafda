"""DeepLab and PSPNet."""

from . import interp, seg_accuracy  # noqa: F401
