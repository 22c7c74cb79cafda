"""Linear quantization: real = (integer - zero point) * scale. A zero point of None is 0."""

import numpy as np

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.casts import cast
from isobrew.ir.primitives import integers, reshape
from isobrew.ir.reduction import Tree, reduce
from isobrew.ir.scalar import Scalar, bits, constant, select, to_float
from isobrew.ir.tensor import Shape, Tensor, replaced
from isobrew.ir.types import FLOAT32, INT32, DType, limits

from .indexing import repeated

UINT8 = np.dtype("u1")
ROUNDER, ROUNDER_BITS = 1.5 * 2**23, 0x4B400000  # adding it rounds to a whole number, which the low bits then hold


def saturated(x: Scalar, zero: Scalar, dtype: DType) -> Scalar:
    """round(x) + zero, with ties to even, held to a type of at most 16 bits. NaN gives its lowest value."""
    low, high = (to_float(end - zero) for end in limits(dtype))
    x = select(x > low, x, low)
    return bits(select(x < high, x, high) + ROUNDER) - (ROUNDER_BITS - zero)


def quantize(x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """round(x / scale) + zero, saturated."""
    zero = zero or integers((), (), 0)
    return primitives.map(lambda x, scale, zero: saturated(x / scale, zero, dtype), x, scale, zero, dtype=dtype)


def requantize(sums: Tensor, factor: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """round(sums * factor) + zero, saturated."""
    zero = zero or integers((), (), 0)
    return primitives.map(lambda y, k, zero: saturated(to_float(y) * k, zero, dtype), sums, factor, zero, dtype=dtype)


def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    """(x - zero) * scale."""
    if not zero:
        return primitives.map(lambda q, scale: cast(q, x.dtype, FLOAT32) * scale, x, scale)
    return primitives.map(lambda q, scale, zero: cast(q - zero, INT32, FLOAT32) * scale, x, scale, zero)


def in_blocks(parameter: Tensor, shape: Shape, axis: int, block: int) -> Tensor:
    """Repeats each scale or zero point for its block of elements along the axis."""
    blocks = replaced(shape, axis, -(-shape[axis] // block))
    require(
        parameter.shape == blocks,
        f"blocks of {block} along axis {axis} of shape {shape} need scales of shape {blocks}, not {parameter.shape}",
    )
    counts = replaced((1,) * len(shape), axis, min(block, max(shape[axis], 1)))
    return repeated(parameter, counts, each=True).part(axis, 0, shape[axis])


def unpacked(packed: Tensor, width: int) -> Tensor:
    """The unsigned numbers of `width` bits in each byte, lowest first, along the last axis."""
    each, last = 8 // width, packed.ndim - 1
    if each == 1:
        return packed
    shifts = integers((each,), (width,))
    numbers = primitives.map(
        lambda byte, shift: (byte >> shift) & (2**width - 1), reshape(packed, (*packed.shape, 1)), shifts, dtype=UINT8
    )
    return primitives.merged(numbers, last, 2)


def _greatest(terms: primitives.ScalarFunctions, tensors: list[Tensor]) -> list[Tensor]:
    """Of 0 and each term along the last axis, passing over NaN."""
    return reduce(lambda best, x: select(x > best, x, best), 0, terms, tensors, [tensors[0].ndim - 1], Tree.FIXED)


def dynamic_parameters(x: Tensor) -> tuple[Tensor, Tensor]:
    """The scale and the zero point that map the range of 0 and all of x, passing over NaN, to uint8."""
    if not x.size:
        return primitives.full((), 1), primitives.full((), 0, UINT8)
    # Each row first, which can join the kernel that normalized it.
    ends = _greatest(lambda x: [-x, x], [x if x.ndim else reshape(x, (1,))])
    below, above = (
        reshape(end, ()) for end in _greatest(lambda *ends: ends, [reshape(end, (end.size,)) for end in ends])
    )
    scale = primitives.map(lambda below, above: select(above + below > 0, (above + below) / 255, 1.0), below, above)
    zero = constant(0, "int")
    return scale, primitives.map(lambda below, scale: saturated(below / scale, zero, UINT8), below, scale, dtype=UINT8)
