"""One file a family of operators. Importing this package registers them all."""

from . import convolution, elementwise, indexing, matrices, normalization, recurrent, reductions, resize, shapes  # noqa: F401
from . import quantized  # noqa: F401
