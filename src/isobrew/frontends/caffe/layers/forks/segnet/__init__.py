"""SegNet."""

from . import bn, upsample  # noqa: F401
