"""The face recognition forks: CenterFace, SphereFace, and happynear's for NormFace and AM-Softmax."""

from . import (  # noqa: F401
    center_loss,
    channel_scale,
    distance_losses,
    flip,
    inner_distance,
    label_specific_add,
    margin_inner_product,
    normalize,
)
