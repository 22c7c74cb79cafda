"""From windows back to the image: the pixels that max pooling chose, each among zeros, and blocks that overlap."""

import numpy as np

from isobrew.ir import primitives
from isobrew.ir.casts import converted
from isobrew.ir.primitives import gather, integers, merged
from isobrew.ir.reduction import total
from isobrew.ir.scalar import Scalar, select
from isobrew.ir.tensor import Shape, Tensor, replaced, row_major_strides
from isobrew.ir.types import INT32, Array

from .scattering import last_writers
from .shapes import count
from .sliding import Sliding, patches


def unpool(x: Tensor, places: Tensor, size: Shape) -> Tensor:
    """`places` has shape (N, C, pixels). Of two pixels for one place, the last wins."""
    return gather(merged(x, 2, 2), 2, last_writers(places, 2, count(size))).split(2, *size)


def unpool_gradient(dy: Tensor, places: Tensor, size: Shape) -> Tensor:
    """For an x of that size."""
    return gather(merged(dy, 2, 2), 2, places).split(2, *size)


def pooled_positions(x: Tensor, y: Tensor, sliding: Sliding, column_major: bool) -> Tensor:
    """The position in the whole of x of the first pixel in each window that equals y, or -1 if none does."""
    steps = row_major_strides(x.shape)
    steps = (*steps[:2], *row_major_strides(x.shape[:1:-1])[::-1]) if column_major else steps
    taps, pixels = (patches(t, sliding, y.shape[2:], -1) for t in (x, primitives.copy(integers(x.shape, steps))))

    def step(found: Scalar, x: Scalar, pixel: Scalar, best: Scalar) -> list[Scalar]:
        return [select((found < 0) & x.equals(best), pixel, found)]

    return primitives.fold(step, [-1], taps, pixels, y.broadcast(taps.shape, 0), axes=sliding.rank, dtype=INT32)[0]


def _window_at(extent: int, kernel: int, stride: int, pad: int, dilation: int) -> Array:
    """For each tap and each pixel, the window in which they meet, or -1."""
    window, rest = np.divmod(np.arange(extent) + pad - np.arange(kernel)[:, None] * dilation, stride)
    return np.where(rest == 0, window, -1)


def overlapped(blocks: Tensor, sliding: Sliding, size: Shape) -> Tensor:
    """Adds blocks of shape (N, C, *kernel, *windows) into images of that size, one axis at a time."""
    for k, (extent, *geometry) in enumerate(zip(size, *sliding, strict=True)):
        taps, axis = 2 + k, 2 + sliding.rank + k
        shape = replaced(replaced((1,) * blocks.ndim, taps, geometry[0]), axis, extent)
        windows = primitives.tabulated(_window_at, (extent, *geometry), shape, INT32)
        blocks = converted(total(gather(blocks, axis, windows), [taps]), blocks.dtype)
    return primitives.reshape(blocks, (*blocks.shape[:2], *size))
