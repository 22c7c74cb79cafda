"""ONNX Runtime's operators over weights of a few bits, which have a scale for each block. They compute in float32."""

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.frontends.onnx.schemas import signature
from isobrew.ir import primitives
from isobrew.ir.primitives import gather, integers, reshape
from isobrew.ir.scalar import to_float
from isobrew.ir.tensor import Tensor, replaced
from isobrew.nn.convolution import without_subnormals
from isobrew.nn.matrices import times_weights
from isobrew.nn.quantization import UINT8, dequantize, in_blocks, unpacked
from isobrew.nn.shapes import axis_of, checked_shape, count

from .operands import biased

BLOCKS = {"bits": (2, 4, 8), "block_size": range(1, 2**31)}

signature(
    "com.microsoft.MatMulNBits",
    "A:T B:uint8 scales:T zero_points:uint8|float|float16? g_idx:unsupported? bias:T? -> Y:T",
    K=int,
    N=int,
    bits=4,
    block_size=int,
    accuracy_level=0,
    weight_prepacked=0,
)


# `accuracy_level` only permits a lower precision.
@operator(
    "com.microsoft.MatMulNBits",
    "K N accuracy_level",
    choices=BLOCKS,
    flops=lambda shapes, y: 2 * count(y) * count(shapes[0], -1),
)
def block_matmul(call: NodeCall) -> Tensor:
    """A ((B - zero_points) scales)^T + bias. Without zero points, each is half of the range."""
    (a, packed, scales), zeros = call.tensors[:3], call.optional(3)
    depth, columns, bits, block = (call[name] for name in ("K", "N", "bits", "block_size"))
    require(min(depth, columns) > 0 and block * bits % 8 == 0, "K and N must be positive, and a block whole bytes")
    blocks = -(-depth // block)
    weights = unpacked(reshape(packed, (columns, blocks, block * bits // 8)), bits)
    if not zeros:
        zeros = integers((columns, blocks), (0, 0), 2 ** (bits - 1))
    elif zeros.dtype == UINT8:
        zeros = unpacked(reshape(zeros, (columns, -(-blocks * bits // 8))), bits).part(1, 0, blocks)
    zeros, scales = (reshape(each, (columns, blocks, 1)) for each in (zeros, scales))
    weights = primitives.map(
        lambda q, zero, scale: (to_float(q) - (to_float(zero) if zero.kind == "int" else zero)) * scale,
        weights,
        zeros,
        scales,
    )
    weights = without_subnormals(reshape(weights, (columns, blocks * block)))
    return biased(times_weights(a, weights.part(1, 0, depth).transpose(1, 0), call.arithmetic), call.optional(5))


signature(
    "com.microsoft.GatherBlockQuantized",
    "data:Q indices:I scales:T zero_points:Q? -> output:T",
    bits=4,
    block_size=128,
    gather_axis=0,
    quantize_axis=1,
)


@operator("com.microsoft.GatherBlockQuantized", "gather_axis quantize_axis", choices=BLOCKS, takes_4_bits=True)
def gather_blocks(call: NodeCall) -> Tensor:
    """uint8 is packed, and has half of the range as its default zero point. int8 stands for the 4-bit types."""
    (data, _, scales), zeros, bits = call.tensors[:3], call.optional(3), call["bits"]
    axis, along = (axis_of(data.shape, call[name]) for name in ("gather_axis", "quantize_axis"))
    require(axis != along, "gather_axis equal to quantize_axis is not supported")
    require(
        all(each.ndim == data.ndim and each.shape[axis] == data.shape[axis] for each in (scales, zeros) if each),
        f"its scales and zero points do not fit data of shape {data.shape}",
    )
    indices = call.indices(1, data.shape[axis])
    line = reshape(indices, replaced((1,) * data.ndim, axis, indices.size))
    rows, scales, zeros = gather(data, axis, line), gather(scales, axis, line), zeros and gather(zeros, axis, line)
    if data.dtype == UINT8:
        require(along == data.ndim - 1, "uint8 data must be quantized along its last axis")
        middle = integers(scales.shape, (0,) * data.ndim, 2 ** (bits - 1))
        rows, zeros = (
            unpacked(rows, bits),
            unpacked(zeros, bits).part(along, 0, scales.shape[along]) if zeros else middle,
        )
    y = dequantize(rows, *(in_blocks(each, rows.shape, along, call["block_size"]) for each in (scales, zeros) if each))
    return reshape(y, checked_shape(replaced(y.shape, axis, *indices.shape)))
