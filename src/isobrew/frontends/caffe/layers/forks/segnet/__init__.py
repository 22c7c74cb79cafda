"""SegNet."""

from . import upsample  # noqa: F401
