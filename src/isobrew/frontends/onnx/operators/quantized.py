"""The standard operators that quantize, dequantize, and multiply 8-bit integers."""

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.casts import converted
from isobrew.ir.primitives import reshape
from isobrew.ir.scalar import Scalar
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import FLOAT32
from isobrew.nn.broadcasting import with_bias
from isobrew.nn.convolution import convolution_flops
from isobrew.nn.integer_products import integer_convolution, integer_product
from isobrew.nn.quantization import dequantize, dynamic_parameters, in_blocks, quantize, requantize
from isobrew.nn.shapes import axis_of, count

from .convolution import AUTO_PAD, GEOMETRY, _check_groups, _windows
from .operands import named, operand


def zero_point(call: NodeCall, position: int) -> Tensor | None:
    """None if it is left out or is a constant 0, which saves the work of taking it away."""
    zero = call.optional(position)
    known = call.known(position) if zero and not zero.is_symbolic else None
    return None if known is not None and known.dtype != object and not known.any() else zero


def single(parameter: Tensor) -> Tensor:
    require(parameter.size == 1, f"a scale or zero point must be one number here, but has shape {parameter.shape}")
    return reshape(parameter, ())


def single_zero(call: NodeCall, position: int) -> Tensor | None:
    zero = zero_point(call, position)
    return zero and single(zero)


def per_channel(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """One number, or a vector with one for each place along an axis, in a shape that broadcasts against x."""
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = axis_of(x.shape, axis)
    require(
        parameter.shape == (x.shape[axis],),
        f"a scale or zero point of shape {parameter.shape} does not fit axis {axis} of shape {x.shape}",
    )
    return reshape(parameter, (parameter.size, *[1] * (x.ndim - axis - 1)))


def per_line(parameter: Tensor, factor: Tensor, axis: int) -> Tensor:
    """For the rows (axis -2) of a left factor or the columns (axis -1) of a right one, perhaps for each matrix."""
    if parameter.size == 1 or parameter.ndim == 1:
        return per_channel(parameter, factor, axis if factor.ndim > 1 else -2)
    require(parameter.shape[-3 - axis] == 1, f"a scale or zero point of shape {parameter.shape} varies along the sum")
    parameter.broadcast(factor.shape)  # which fails unless it fits
    return parameter


def _fitted(call: NodeCall, parameter: Tensor) -> Tensor:
    x, axis, block = call.tensors[0], 1 if call["axis"] is None else call["axis"], call["block_size"] or 0
    require(block >= 0, f"block_size {block} is negative")
    if block and parameter.size != 1:
        return in_blocks(parameter, x.shape, axis_of(x.shape, axis), block)
    return per_channel(parameter, x, axis)


@operator("QuantizeLinear", "axis block_size output_dtype saturate", choices={"precision": (0, 1)}, moves_data=True)
def quantize_linear(call: NodeCall) -> Tensor:
    """A float16 is divided in float32, as ONNX Runtime divides it."""
    (x, scale), zero = (converted(t, FLOAT32) for t in call.tensors[:2]), zero_point(call, 2)
    require(call.node.result_type.itemsize <= 2, f"it cannot give {call.node.result_type}")
    return quantize(x, _fitted(call, scale), zero and _fitted(call, zero), call.node.result_type)


@operator("DequantizeLinear", "axis block_size output_dtype", dequantizes=True, takes_4_bits=True)
def dequantize_linear(call: NodeCall) -> Tensor:
    (x, scale), zero = call.tensors[:2], zero_point(call, 2)
    return dequantize(x, _fitted(call, scale), zero and _fitted(call, zero))


@operator("DynamicQuantizeLinear", outputs=3)
def dynamic_quantize_linear(call: NodeCall) -> list[Tensor]:
    return named(call, dynamically_quantized(call.tensors[0]))


def dynamically_quantized(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    scale, zero = dynamic_parameters(x)
    return quantize(x, scale, zero, zero.dtype), scale, zero


def product_sums(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    return integer_product(a, a_zero and per_line(a_zero, a, -2), b, b_zero and per_line(b_zero, b, -1))


def product_scale(a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Tensor:
    scale = primitives.map(Scalar.__mul__, per_line(a_scale, a, -2), per_line(b_scale, b, -1))
    require(min(a.ndim, b.ndim) > 1 or scale.ndim < 2, "a product with a vector cannot have a matrix of scales")
    return scale


def convolution_sums(call: NodeCall, x: Tensor, x_zero: Tensor | None, w: Tensor, w_zero: Tensor | None) -> Tensor:
    sliding, _, grid = _windows(call, x, w.shape[2:])
    _check_groups(x, w, call["group"], w.shape[1] * call["group"])
    w_zero = w_zero and per_channel(w_zero, w, 0)
    return integer_convolution(x, x_zero, w, w_zero and reshape(w_zero, w_zero.shape[:1]), sliding, grid, call["group"])


def convolution_scale(x_scale: Tensor, w: Tensor, w_scale: Tensor) -> Tensor:
    """In a shape that broadcasts against the result."""
    scale = per_channel(w_scale, w, 0)
    return primitives.map(Scalar.__mul__, single(x_scale), reshape(scale, scale.shape[:-1]))


def with_filter_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if not bias:
        return y
    require(bias.shape == y.shape[1:2], f"its bias has shape {bias.shape}, but there are {y.shape[1]} filters")
    return with_bias(y, 1, bias)


def requantized(call: NodeCall, sums: Tensor, scale: Tensor, position: int) -> Tensor:
    """With the result's scale at that position among the operands, and its zero point after it."""
    factor = primitives.map(Scalar.__truediv__, scale, single(operand(call, position)))
    return requantize(sums, factor, single_zero(call, position + 1), call.node.result_type)


@operator("MatMulInteger", flops=lambda shapes, y: 2 * count(y) * count(shapes[0], -1))
def integer_matmul(call: NodeCall) -> Tensor:
    a, b = call.tensors[:2]
    return product_sums(a, zero_point(call, 2), b, zero_point(call, 3))


@operator("QLinearMatMul", flops=lambda shapes, y: 2 * count(y) * count(shapes[0], -1))
def quantized_matmul(call: NodeCall) -> Tensor:
    a, a_scale, _, b, b_scale = call.tensors[:5]
    scale = product_scale(a, a_scale, b, b_scale)
    return requantized(call, product_sums(a, zero_point(call, 2), b, zero_point(call, 5)), scale, 6)


@operator("ConvInteger", f"{GEOMETRY} group", choices=AUTO_PAD, flops=lambda shapes, y: convolution_flops(y, shapes[1]))
def integer_conv(call: NodeCall) -> Tensor:
    x, w = call.tensors[:2]
    return convolution_sums(call, x, single_zero(call, 2), w, zero_point(call, 3))


@operator("QLinearConv", f"{GEOMETRY} group", choices=AUTO_PAD, flops=lambda shapes, y: convolution_flops(y, shapes[3]))
def quantized_conv(call: NodeCall) -> Tensor:
    x, x_scale, _, w, w_scale = call.tensors[:5]
    scale = convolution_scale(x_scale, w, w_scale)
    sums = convolution_sums(call, x, single_zero(call, 2), w, zero_point(call, 5))
    return requantized(call, with_filter_bias(sums, call.optional(8)), scale, 6)
