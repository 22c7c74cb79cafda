"""SegNet."""

from . import bn, dense_image_data, upsample  # noqa: F401
