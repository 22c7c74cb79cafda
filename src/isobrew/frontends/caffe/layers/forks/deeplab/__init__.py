"""DeepLab and PSPNet."""

from . import interp  # noqa: F401
