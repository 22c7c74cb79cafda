"""Gemm and MatMul."""

from collections.abc import Callable, Mapping
from typing import Any

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.tensor import Tensor
from isobrew.nn.convolution import without_subnormals
from isobrew.nn.matrices import product_flops, times_weights
from isobrew.nn.shapes import count


def times_second_operand(call: NodeCall, a: Tensor, arranged: Callable[[Tensor], Tensor] = lambda b: b) -> Tensor:
    """If that operand is weights, the product is InnerProduct's."""
    b, is_weights = call.tensors[1], call.is_known(1) or call.arithmetic.blocks  # the caller may have overridden them
    return times_weights(a, arranged(without_subnormals(b) if is_weights else b), call.arithmetic)


def _fractional_factor(attributes: Mapping[str, Any]) -> str:
    return next((f"{key} = {attributes[key]}" for key in ("alpha", "beta") if not attributes[key].is_integer()), "")


@operator(
    "Gemm",
    "alpha beta transA transB",
    floats_only=_fractional_factor,
    flops=lambda shapes, y: product_flops(shapes[0], shapes[1], y),
)
def gemm(call: NodeCall) -> Tensor:
    a, b = call.tensors[:2]
    require(a.ndim and b.ndim == 2, f"cannot multiply shape {a.shape} by shape {b.shape}")
    if call["transA"] and a.ndim > 1:
        a = a.transpose(*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
    y = times_second_operand(call, a, lambda b: b.transpose(1, 0) if call["transB"] else b)
    if (c := call.optional(2)) and call["beta"]:
        return primitives.map(lambda y, c: y * call["alpha"] + c * call["beta"], y, c.broadcast(y.shape), dtype=y.dtype)
    return primitives.map(lambda y: y * call["alpha"], y, dtype=y.dtype)


@operator("MatMul", flops=lambda shapes, y: 2 * count(y) * count(shapes[0], -1))
def product(call: NodeCall) -> Tensor:
    return times_second_operand(call, call.tensors[0])
