"""Gemm and MatMul."""

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.primitives import common_shape, matmul, reshape
from isobrew.ir.tensor import Tensor
from isobrew.nn.convolution import without_subnormals


def _factors(call: NodeCall) -> tuple[Tensor, Tensor]:
    """Weights lose their subnormal numbers, as InnerProduct's do."""
    a, b = call.tensors[:2]
    return a, b if call.known(1) is None else without_subnormals(b)


@operator("Gemm", "alpha beta transA transB")
def gemm(call: NodeCall) -> Tensor:
    a, b = _factors(call)
    require(a.ndim and b.ndim == 2, f"cannot multiply shape {a.shape} by shape {b.shape}")
    if call["transA"] and a.ndim > 1:
        a = a.transpose(*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
    y = _product(a, b.transpose(1, 0) if call["transB"] else b)
    if (c := call.optional(2)) and call["beta"]:
        return primitives.map(lambda y, c: y * call["alpha"] + c * call["beta"], y, c.broadcast(y.shape))
    return primitives.map(lambda y: y * call["alpha"], y)


@operator("MatMul")
def product(call: NodeCall) -> Tensor:
    return _product(*_factors(call))


def _product(a: Tensor, b: Tensor) -> Tensor:
    """As NumPy's: a vector counts as a row on the left and as a column on the right, and leading axes broadcast."""
    require(a.ndim and b.ndim, f"cannot multiply shape {a.shape} by shape {b.shape}")
    left, right = a if a.ndim > 1 else reshape(a, (1, a.size)), b if b.ndim > 1 else reshape(b, (b.size, 1))
    y = matmul(left, right) if right.ndim == 2 else _batched(left, right)
    return reshape(y, (*y.shape[:-2], *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())))


def _batched(a: Tensor, b: Tensor) -> Tensor:
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    require(depth == b.shape[-2], f"cannot multiply shape {a.shape} by shape {b.shape}")
    left = reshape(a, (*a.shape[:-1], 1, depth))
    right = reshape(b, (*b.shape[:-2], 1, depth, columns))
    right = right.transpose(*range(b.ndim - 1), b.ndim, b.ndim - 1)
    spanned = common_shape([left, right])
    shape = (*spanned[:-3], rows, columns)
    return primitives.contract(left.broadcast(spanned), right.broadcast(spanned), len(shape) - 2, 1, shape, lambda y: y)
