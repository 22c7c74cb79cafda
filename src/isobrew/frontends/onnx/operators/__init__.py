"""One file a family of operators. Importing this package registers them all."""

from . import (  # noqa: F401
    control,
    convolution,
    elementwise,
    indexing,
    matrices,
    normalization,
    reductions,
    resize,
    selection,
    sequences,
    shapes,
)
