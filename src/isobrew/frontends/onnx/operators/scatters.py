"""Operators that take rows of indices, or write where indices say: GatherND and the scatters."""

import functools

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.casts import converted
from isobrew.ir.functions import larger, smaller
from isobrew.ir.integers import in_order
from isobrew.ir.primitives import as_index, gather, integers, reshape
from isobrew.ir.scalar import Scalar, select
from isobrew.ir.tensor import Shape, Tensor, replaced
from isobrew.ir.types import BOOL, FLOAT16, FLOAT32, INT32, DType
from isobrew.nn.scattering import accumulated, scattered
from isobrew.nn.shapes import axis_of, checked_shape, count

from .index_checks import check_column

REDUCTIONS = {"reduction": ("none", "add", "mul", "max", "min")}


def _row_numbers(call: NodeCall, extents: Shape) -> Tensor:
    """Each row of indices as a row-major position among those extents. One out of range fails."""
    indices = call.tensors[1]
    position = primitives.full(indices.shape[:-1], 0, INT32)
    for k, extent in enumerate(extents):
        check_column(call, 1, k, extent, signed=True)
        column = indices.at(indices.ndim - 1, k)
        position = primitives.map(_deeper, position, column, integers((), (), extent), dtype=INT32)
    return position


def _deeper(position: Scalar, index: Scalar, extent: Scalar) -> Scalar:
    return position * extent + select(index < 0, extent + ~as_index(~index), as_index(index))


@operator("GatherND", "batch_dims", moves_data=True)
def gather_rows(call: NodeCall) -> Tensor:
    (x, indices), first = call.tensors, call["batch_dims"] or 0
    misfit = f"indices of shape {indices.shape} do not fit shape {x.shape} with batch_dims {first}"
    require(0 <= first < indices.ndim and first + indices.shape[-1] <= x.ndim, misfit)
    require(indices.shape[:first] == x.shape[:first], misfit)
    end = first + int(indices.shape[-1])
    shape = checked_shape((*indices.shape[:-1], *x.shape[end:]))
    rows = reshape(x, (*x.shape[:first], count(x.shape, first, end), count(x.shape, end)))
    places = reshape(_row_numbers(call, x.shape[first:end]), (*x.shape[:first], count(indices.shape, first, -1), 1))
    return reshape(gather(rows, first, places), shape)


def _combined(reduction: str, dtype: DType, a: Scalar, b: Scalar) -> Scalar:
    if dtype == BOOL:
        return a | b if reduction in ("add", "max") else a & b
    if reduction in ("add", "mul"):
        return a + b if reduction == "add" else a * b
    return in_order((larger if reduction == "max" else smaller)(in_order(a, dtype), in_order(b, dtype)), dtype)


def _written(call: NodeCall, x: Tensor, axis: int, places: Tensor, updates: Tensor) -> Tensor:
    if (reduction := call["reduction"]) in (None, "none"):
        return scattered(x, axis, places, updates)
    dtype = FLOAT32 if x.dtype == FLOAT16 else x.dtype
    operands = converted(x, dtype), axis, places, converted(updates, dtype)
    if (reduction, dtype) == ("add", FLOAT32):
        return converted(accumulated(*operands), x.dtype)
    return converted(scattered(*operands, functools.partial(_combined, reduction, dtype)), x.dtype)


def _misfit(call: NodeCall) -> str:
    x, indices, updates = call.tensors
    return f"indices of shape {indices.shape} do not fit shape {x.shape} and updates of shape {updates.shape}"


@operator("ScatterND", choices=REDUCTIONS, moves_data=True)
def scatter_rows(call: NodeCall) -> Tensor:
    x, indices, updates = call.tensors
    require(indices.ndim and 0 < (depth := int(indices.shape[-1])) <= x.ndim, _misfit(call))
    require(updates.shape == (*indices.shape[:-1], *x.shape[depth:]), _misfit(call))
    rows, length = count(indices.shape, 0, -1), count(x.shape, depth)
    places, table = (
        reshape(_row_numbers(call, x.shape[:depth]), (rows, 1)),
        reshape(x, (count(x.shape, 0, depth), length)),
    )
    return reshape(_written(call, table, 0, places, reshape(updates, (rows, length))), x.shape)


@operator("Scatter", "axis", moves_data=True)
@operator("ScatterElements", "axis", choices=REDUCTIONS, moves_data=True)
def scatter_elements(call: NodeCall) -> Tensor:
    x, indices, updates = call.tensors
    axis = axis_of(x.shape, call["axis"])
    require(indices.shape == updates.shape and indices.ndim == x.ndim, _misfit(call))
    shape = replaced(x.shape, axis, indices.shape[axis])
    require(all(n <= most for n, most in zip(indices.shape, shape, strict=True)), _misfit(call))
    places = primitives.map(as_index, call.indices(1, x.shape[axis]), dtype=INT32)
    if indices.shape != shape and indices.size:  # the lines of x beyond the indices get updates that go nowhere
        places, updates = (primitives.copy(primitives.pad(t, (0,) * x.ndim, shape, -1)) for t in (places, updates))
    return _written(call, x, axis, places, updates)
