"""The face recognition forks: CenterFace, SphereFace, and happynear's for NormFace and AM-Softmax."""

from . import center_loss, channel_scale, flip, label_specific_add, margin_inner_product, normalize  # noqa: F401
