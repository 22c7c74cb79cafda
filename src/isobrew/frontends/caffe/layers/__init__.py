"""The layer types. Importing this package registers them all."""

from . import core, forks, losses, sources  # noqa: F401
