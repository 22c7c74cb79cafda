"""Einsum, Det, and operators on the triangles and diagonals of matrices."""

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.primitives import integers, literal, reshape
from isobrew.ir.scalar import Scalar, convert, select
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import BOOL, INT64
from isobrew.nn.determinants import determinant
from isobrew.nn.einsum import einsum


@operator("Einsum", "equation")
def summation(call: NodeCall) -> Tensor:
    return einsum(call["equation"], call.tensors, call.arithmetic.onnx_tree)


def _diagonals(x: Tensor) -> Tensor:
    """Each element's column less its row."""
    return integers(x.shape[-2:], (-1, 1))


@operator("Trilu", "upper", moves_data=True)
def triangle(call: NodeCall) -> Tensor:
    x, k = call.tensors[0], call.optional(1) or literal(0, INT64)
    require(x.ndim > 1, f"its input has shape {x.shape}, but must have at least 2 axes")
    require(k.size == 1, f"k must be one number, but has shape {k.shape}")
    is_kept = Scalar.__ge__ if call["upper"] else Scalar.__le__

    def kept(x: Scalar, diagonal: Scalar, k: Scalar) -> Scalar:
        return select(is_kept(convert(diagonal, "long"), k), x, 0)

    return primitives.map(kept, x, _diagonals(x), reshape(k, ()), dtype=x.dtype)


@operator("EyeLike", "dtype k", moves_data=True)
def eye_like(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    require(x.ndim == 2, f"its input has shape {x.shape}, but must have 2 axes")
    return primitives.map(lambda diagonal: convert(diagonal, "long").equals(call["k"]), _diagonals(x), dtype=BOOL)


@operator("Det")
def det(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    require(x.ndim > 1 and x.shape[-1] == x.shape[-2], f"its input has shape {x.shape}, but must hold square matrices")
    return determinant(x)
