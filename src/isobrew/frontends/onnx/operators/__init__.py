"""One file a family of operators. Importing this package registers them all."""

from . import (  # noqa: F401
    attention,
    convolution,
    elementwise,
    indexing,
    matrices,
    microsoft,
    microsoft_attention,
    microsoft_blocks,
    microsoft_decoders,
    microsoft_normalization,
    microsoft_quantized,
    normalization,
    qdq,
    quantized,
    recurrent,
    reductions,
    resize,
    shapes,
)
