"""Conv, MatMul and Gemm with both factors dequantized, as exact integer sums times the product of the scales.

`quantized_graphs.py` makes these nodes. Their operands are each factor's integers, scale and zero point, and then the
node's others. Where a scale varies along the sum, or the sum could overflow, they dequantize and compute in float32.
"""

from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.tensor import Tensor
from isobrew.nn.convolution import convolution_flops
from isobrew.nn.integer_products import MAX_DEPTH
from isobrew.nn.matrices import product_flops
from isobrew.nn.quantization import dequantize
from isobrew.nn.shapes import axis_of, count

from .operands import operand, standard
from .quantized import (
    convolution_scale,
    convolution_sums,
    per_channel,
    product_scale,
    product_sums,
    single_zero,
    with_filter_bias,
    zero_point,
)


def _is_exact(call: NodeCall, channels: int, depth: int) -> bool:
    """Whether the left factor has one scale, and the right one too or else one for each place along that axis."""
    w, (x_varies, w_varies) = (
        operand(call, 3),
        (any(p and p.size != 1 for p in map(call.optional, (k, k + 1))) for k in (1, 4)),
    )
    if x_varies or depth > MAX_DEPTH:
        return False
    return not w_varies or (w.ndim > 1 and axis_of(w.shape, call["dequantized_axes"][1]) == channels)


def _in_floats(call: NodeCall, name: str) -> Tensor:
    factors = []
    for first, axis in zip((0, 3), call["dequantized_axes"], strict=True):
        x, zero = operand(call, first), zero_point(call, first + 2)
        factors.append(
            dequantize(x, per_channel(operand(call, first + 1), x, axis), zero and per_channel(zero, x, axis))
        )
    return standard(call, name, *factors, call.optional(6))


def _product(call: NodeCall, a: Tensor, b: Tensor) -> Tensor:
    scale = product_scale(a, operand(call, 1), b, operand(call, 4))
    return dequantize(product_sums(a, single_zero(call, 2), b, zero_point(call, 5)), scale)


@operator("DequantizeLinear+Conv", right_factor=3, flops=lambda shapes, y: convolution_flops(y, shapes[3]))
def dequantized_conv(call: NodeCall) -> Tensor:
    x, w = operand(call, 0), operand(call, 3)
    if not _is_exact(call, 0, count(w.shape[1:])):
        return _in_floats(call, "Conv")
    scale = convolution_scale(operand(call, 1), w, operand(call, 4))
    sums = convolution_sums(call, x, single_zero(call, 2), w, zero_point(call, 5))
    return with_filter_bias(dequantize(sums, scale), call.optional(6))


@operator("DequantizeLinear+MatMul", right_factor=3, flops=lambda shapes, y: 2 * count(y) * count(shapes[0], -1))
def dequantized_matmul(call: NodeCall) -> Tensor:
    a, b = operand(call, 0), operand(call, 3)
    return _product(call, a, b) if _is_exact(call, b.ndim - 1, count(a.shape[-1:])) else _in_floats(call, "MatMul")


@operator("DequantizeLinear+Gemm", right_factor=3, flops=lambda shapes, y: product_flops(shapes[0], shapes[3], y))
def dequantized_gemm(call: NodeCall) -> Tensor:
    a, b = operand(call, 0), operand(call, 3)
    if (a.ndim, b.ndim) != (2, 2) or not _is_exact(call, 0 if call["transB"] else 1, b.shape[bool(call["transB"])]):
        return _in_floats(call, "Gemm")
    y = _product(call, a.transpose(1, 0) if call["transA"] else a, b.transpose(1, 0) if call["transB"] else b)
    if (c := call.optional(6)) and call["beta"]:
        return primitives.map(lambda y, c: y * call["alpha"] + c * call["beta"], y, c.broadcast(y.shape))
    return primitives.map(lambda y: y * call["alpha"], y)
