"""One file a family of operators. Importing this package registers them all."""

from . import (  # noqa: F401
    convolution,
    elementwise,
    indexing,
    linear_algebra,
    matrices,
    normalization,
    ordering,
    quantized,
    random,
    recurrent,
    reductions,
    resize,
    scatters,
    shapes,
    signals,
    trigonometry,
)
