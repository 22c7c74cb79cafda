"""The operators of the domain com.microsoft that ONNX Runtime's quantizers write."""

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.frontends.onnx.schemas import signature
from isobrew.ir import primitives
from isobrew.ir.scalar import select
from isobrew.ir.tensor import Tensor
from isobrew.nn.quantization import dequantize, quantize
from isobrew.nn.shapes import count

from .convolution import AUTO_PAD
from .microsoft import WINDOWS
from .operands import biased, operand, standard
from .quantized import (
    dequantize_linear,
    dynamically_quantized,
    product_scale,
    product_sums,
    quantize_linear,
    requantized,
    single,
    single_zero,
    zero_point,
)

signature("com.microsoft.QuantizeLinear", "x:T scale:T zero_point:W? -> y:W|uint8", axis=1)
signature("com.microsoft.DequantizeLinear", "x:W scale:T zero_point:W? -> y:T", axis=1)
operator("com.microsoft.QuantizeLinear", "axis")(quantize_linear)
operator("com.microsoft.DequantizeLinear", "axis", dequantizes=True, takes_4_bits=True)(dequantize_linear)


def _formals(*names: str) -> str:
    """Of operands that each come with a scale and a zero point, and then of the result."""
    triples = " ".join(f"{name}:Q {name}_scale:float {name}_zero_point:Q?" for name in names)
    return f"{triples} Y_scale:float Y_zero_point:Q? -> Y:Q"


def _real(call: NodeCall, first: int) -> Tensor:
    return dequantize(operand(call, first), single(operand(call, first + 1)), single_zero(call, first + 2))


def _result(call: NodeCall, y: Tensor, first: int) -> Tensor:
    return quantize(y, single(operand(call, first)), single_zero(call, first + 1), call.node.result_type)


def _on_reals(name: str, operands: str, **attributes: float) -> None:
    """Defines the standard operator between a dequantization and a quantization."""
    signature(f"com.microsoft.QLinear{name}", _formals(*operands), **attributes)

    @operator(f"com.microsoft.QLinear{name}", " ".join(attributes))
    def rule(call: NodeCall) -> Tensor:
        reals = [_real(call, 3 * k) for k in range(len(operands))]
        return _result(call, standard(call, name, *reals), 3 * len(operands))


_on_reals("Add", "AB")
_on_reals("Mul", "AB")
_on_reals("Sigmoid", "X")
_on_reals("LeakyRelu", "X", alpha=0.01)
signature("com.microsoft.QLinearSoftmax", _formals("X"), axis=-1, opset=int)
signature("com.microsoft.QLinearWhere", f"condition:bool {_formals('A', 'B')}")
signature(
    "com.microsoft.QLinearConcat", "Y_scale:float Y_zero_point:Q X:Q* X_scale:float X_zero_point:Q -> Y:Q", axis=int
)
signature("com.microsoft.QLinearGlobalAveragePool", _formals("X"), channels_last=0)
signature(
    "com.microsoft.QLinearAveragePool", _formals("X"), **WINDOWS, ceil_mode=0, count_include_pad=0, channels_last=0
)


@operator("com.microsoft.QLinearSoftmax", "axis opset")
def quantized_softmax(call: NodeCall) -> Tensor:
    return _result(call, standard(call, "Softmax", _real(call, 0), version=call["opset"]), 3)


@operator("com.microsoft.QLinearWhere")
def quantized_where(call: NodeCall) -> Tensor:
    return _result(call, primitives.map(select, call.tensors[0], _real(call, 1), _real(call, 4)), 7)


@operator("com.microsoft.QLinearConcat", "axis")
def quantized_concat(call: NodeCall) -> Tensor:
    pieces = [_result(call, _real(call, first), 0) for first in range(2, len(call.tensors), 3)]
    return standard(call, "Concat", *pieces)


@operator("com.microsoft.QLinearGlobalAveragePool", "channels_last")
@operator(
    "com.microsoft.QLinearAveragePool",
    "kernel_shape strides pads ceil_mode count_include_pad channels_last",
    choices=AUTO_PAD,
)
def quantized_pool(call: NodeCall) -> Tensor:
    x, name = _real(call, 0), call.node.type.removeprefix("com.microsoft.QLinear")
    if not call["channels_last"]:
        return _result(call, standard(call, name, x), 3)
    require(x.ndim > 2, f"its input has shape {x.shape}, but must have at least 3 axes")
    y = standard(call, name, x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1)))
    return _result(call, y.transpose(0, *range(2, x.ndim), 1), 3)


def scaled_product(call: NodeCall, a: int, a_scale: int, a_zero: int, b: int, b_scale: int, b_zero: int) -> Tensor:
    """The exact sums times the product of the scales, of the operands at these positions."""
    left, right = operand(call, a), operand(call, b)
    scale = product_scale(left, operand(call, a_scale), right, operand(call, b_scale))
    return dequantize(product_sums(left, zero_point(call, a_zero), right, zero_point(call, b_zero)), scale)


signature(
    "com.microsoft.MatMulIntegerToFloat",
    "A:Q1 B:Q2 a_scale:T b_scale:T a_zero_point:Q1? b_zero_point:Q2? bias:T? -> Y:T",
)
signature("com.microsoft.DynamicQuantizeMatMul", "A:float B:Q b_scale:float b_zero_point:Q? bias:float? -> Y:float")
signature(
    "com.microsoft.QGemm",
    "A:Q1 a_scale:float a_zero_point:Q1 B:Q2 b_scale:float b_zero_point:Q2 C:int32?"
    " y_scale:float? y_zero_point:Q3? -> Y:Q3|float",
    alpha=1.0,
    transA=0,
    transB=0,
)


@operator("com.microsoft.MatMulIntegerToFloat", flops=lambda shapes, y: 2 * count(y) * count(shapes[0], -1))
def integer_matmul_to_float(call: NodeCall) -> Tensor:
    return biased(scaled_product(call, 0, 2, 4, 1, 3, 5), call.optional(6))


@operator("com.microsoft.DynamicQuantizeMatMul", flops=lambda shapes, y: 2 * count(y) * count(shapes[0], -1))
def dynamic_quantize_matmul(call: NodeCall) -> Tensor:
    (a, a_scale, a_zero), (b, b_scale) = dynamically_quantized(call.tensors[0]), call.tensors[1:3]
    scale = product_scale(a, a_scale, b, b_scale)
    return biased(dequantize(product_sums(a, a_zero, b, zero_point(call, 3)), scale), call.optional(4))


@operator("com.microsoft.QGemm", "alpha transA transB")
def quantized_gemm(call: NodeCall) -> Tensor:
    """alpha (A B + C), with C in the units of the sums."""
    a, a_scale, _, b, b_scale = call.tensors[:5]
    require(a.ndim == b.ndim == 2, f"cannot multiply shape {a.shape} by shape {b.shape}")
    require(bool(call.optional(7)) == bool(call.optional(8)), "it needs both y_scale and y_zero_point, or neither")
    a, b = a.transpose(1, 0) if call["transA"] else a, b.transpose(1, 0) if call["transB"] else b
    scale = product_scale(a, primitives.map(lambda scale: scale * call["alpha"], single(a_scale)), b, b_scale)
    sums = product_sums(a, single_zero(call, 2), b, zero_point(call, 5))
    if c := call.optional(6):
        sums = primitives.add(sums, c.broadcast(sums.shape))
    return requantized(call, sums, scale, 7) if call.optional(7) else dequantize(sums, scale)
