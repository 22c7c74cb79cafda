"""One file a family of operators. Importing this package registers them all."""

from . import (  # noqa: F401
    control,
    convolution,
    elementwise,
    indexing,
    linear_algebra,
    matrices,
    normalization,
    ordering,
    placing,
    random,
    reductions,
    resize,
    sampling,
    scatters,
    selection,
    sequences,
    shapes,
    signals,
    trigonometry,
)
