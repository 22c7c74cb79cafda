"""Sliding windows: their geometry, folds over them, and the way back from windows to the image."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from isobrew.ir import primitives
from isobrew.ir.nodes import Loop
from isobrew.ir.primitives import ScalarFunction, ScalarFunctions, integers, window
from isobrew.ir.scalar import Operand, Scalar, constant, load, select
from isobrew.ir.tensor import BROADCAST, Shape, Tensor, Value
from isobrew.ir.types import FLOAT32, KINDS, DType

MAX_UNROLLED = 49  # taps; the arithmetic is the same either way


class Sliding(NamedTuple):
    """Along each of the last axes, tap t of window o lies at o * stride + t * dilation - pad."""

    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def span(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    def count(self, size: Sequence[int]) -> Shape:  # type: ignore[override]
        """How many windows fit in a padded image."""
        return tuple(
            (n + 2 * p - k) // s + 1 for n, p, k, s in zip(size, self.pad, self.span, self.stride, strict=True)
        )

    def covered(self, count: Sequence[int]) -> Shape:
        """The size, padding included, from the first window's start to the last one's end."""
        return tuple((n - 1) * s + k for n, s, k in zip(count, self.stride, self.span, strict=True))


def patches(x: Tensor, sliding: Sliding, count: Sequence[int], fill: float = 0.0) -> Tensor:
    """Views (..., *size) as (..., *count, *kernel)."""
    first = x.ndim - sliding.rank
    axis_steps = [*enumerate((1,) * first + sliding.stride), *enumerate(sliding.dilation, first)]
    origin = [0] * first + [-pad for pad in sliding.pad]
    return window(x, (*x.shape[:first], *count, *sliding.kernel), axis_steps, origin, fill)


def fold_taps(
    step: ScalarFunctions,
    initial: Sequence[float],
    *tensors: Tensor,
    axes: int,
    inner: int | None = None,
    dtype: DType = FLOAT32,
) -> list[Tensor]:
    """`fold` for axes whose extent the model fixes, written out tap by tap when that is short."""
    spanned = primitives.common_shape(tensors)
    shape, kernel = spanned[: len(spanned) - axes], spanned[len(spanned) - axes :]
    if math.prod(kernel) > MAX_UNROLLED:
        return primitives.fold(step, initial, *tensors, axes=axes, inner=inner, dtype=dtype)
    axis_steps = [(axis, 1) for axis in range(len(shape))]
    taps = [(0,) * len(shape) + tap for tap in itertools.product(*(range(k) for k in kernel))]
    tensors = tuple(tensor.broadcast(spanned) for tensor in tensors)

    def unrolled(*elements: Scalar) -> Sequence[Operand]:
        states: Sequence[Operand] = initial
        for start in range(0, len(elements), len(tensors)):
            states = step(*(constant(state, KINDS[dtype]) for state in states), *elements[start : start + len(tensors)])
        return states

    return primitives.map_many(
        unrolled, *(t.view(shape, axis_steps, tap) for tap in taps for t in tensors), inner=inner, dtype=dtype
    )


def sum_over_windows(
    term: ScalarFunction, sliding: Sliding, size: Shape, outputs: Sequence[Tensor], inputs: Sequence[Tensor] = ()
) -> Tensor:
    """For each pixel, the sum of `term(*outputs, *inputs)` over the undilated windows that hold it, last first.

    `outputs` have an element for each window, and read as zero beyond them; `inputs` have one for each pixel.
    Each pixel collects its own sum, so no two threads add to one place.
    """
    rank, lead = sliding.rank, outputs[0].shape[: -sliding.rank]
    first, spatial = len(lead), range(len(lead), len(lead) + rank)
    # A pixel is (q, phase) with pixel + pad = q * stride + phase. It is tap phase + j * stride of window q - j.
    skipped = [pad // stride for pad, stride in zip(sliding.pad, sliding.stride, strict=True)]
    blocks = [-(-(n + p) // s) - q for n, p, s, q in zip(size, sliding.pad, sliding.stride, skipped, strict=True)]
    reach = [-(-k // s) for k, s in zip(sliding.kernel, sliding.stride, strict=True)]
    shape = (*lead, *blocks, *sliding.stride)
    spanned, same = (*shape, *reach), [(axis, 1) for axis in range(first)]

    window_steps = [*same, *((a, 1) for a in spatial), *[BROADCAST] * rank, *((a, -1) for a in spatial)]
    operands = [window(t, spanned, window_steps, [0] * first + skipped) for t in outputs]
    pixel_steps = [*same, *zip(spatial, sliding.stride, strict=True), *((a, 1) for a in spatial)]
    pixel_origin = [0] * first + [-(pad % stride) for pad, stride in zip(sliding.pad, sliding.stride, strict=True)]
    operands += [t.view(spanned, pixel_steps + [BROADCAST] * rank, pixel_origin) for t in inputs]
    given = len(operands)
    for k, (kernel, stride) in enumerate(zip(sliding.kernel, sliding.stride, strict=True)):
        if kernel % stride:  # negative while the tap is inside the kernel
            steps = [0] * len(spanned)
            steps[first + rank + k], steps[first + 2 * rank + k] = 1, stride
            operands.append(integers(spanned, steps, -kernel))

    def step(total: Scalar, *elements: Scalar) -> list[Scalar]:
        added = total + term(*elements[:given])
        for beyond in elements[given:]:
            added = select(beyond < 0, added, total)
        return [added]

    (phased,) = fold_taps(step, [0.0], *operands, axes=rank)
    interleave = Loop(shape=shape, operands=(phased,), results=(load(0),))
    result = Value((*lead, *size), interleave).whole()
    interleave.targets = (window(result, shape, pixel_steps, pixel_origin),)
    return result
