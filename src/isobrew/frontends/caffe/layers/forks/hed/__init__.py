"""HED."""

from . import labelmap_data, loss  # noqa: F401
