"""Operators that read shapes, make tensors from them, or arrange elements anew."""

import math
import sys
from typing import Any

import numpy as np

from isobrew.errors import require
from isobrew.frontends.onnx.host_values import integer
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.extent import is_symbolic
from isobrew.ir.primitives import reshape
from isobrew.ir.scalar import convert
from isobrew.ir.tensor import Tensor, replaced
from isobrew.ir.types import INT64, KINDS
from isobrew.nn.indexing import joined, parts, repeated
from isobrew.nn.shapes import EXACT_INTEGERS, axis_of, checked_shape, count


@operator("Shape", "start end", reads_only_shapes=True)
def shape_of(call: NodeCall) -> Tensor:
    extents = call.tensors[0].shape[call["start"] : call["end"]]
    if not is_symbolic(*extents):
        return primitives.literal(extents, INT64)
    return primitives.concatenate([integer(extent, INT64).broadcast((1,)) for extent in extents], 0)


@operator("Size", reads_only_shapes=True)
def size_of(call: NodeCall) -> Tensor:
    return integer(call.tensors[0].size, INT64)


@operator("ConstantOfShape", "value", static="input", moves_data=True)
def constant_of_shape(call: NodeCall) -> Tensor:
    return primitives.literal(call.number("value"), call.node.result_type).broadcast(checked_shape(call.ints("input")))


def _is_whole(number: Any) -> bool:
    return is_symbolic(number) or (abs(number) <= EXACT_INTEGERS and float(number).is_integer())


@operator("Range", "stash_type", static="start limit delta")
def arange(call: NodeCall) -> Tensor:
    (start, limit, delta), dtype = (call.number(name) for name in ("start", "limit", "delta")), call.node.result_type
    is_real = dtype.kind == "f"
    if is_real and is_symbolic(start, limit) and delta > 0 and all(map(_is_whole, (start, limit, delta))):
        (start, limit, delta), is_real = (n if is_symbolic(n) else int(n) for n in (start, limit, delta)), False
    require(
        delta and (not is_real or math.isfinite((limit - start) / delta)),
        f"there is no range from {start} to {limit} by {delta}",
    )
    if is_real:
        (length,) = checked_shape((max(math.ceil((limit - start) / delta), 0),))
        return primitives.literal(start + np.arange(length) * delta, dtype)
    shape = checked_shape((max(-((start - limit) // delta), 0),))
    if -(2**31) <= start < 2**31 and -(2**31) <= limit < 2**31 and -(2**31) <= delta < 2**31:
        return primitives.map(
            lambda n: convert(n, KINDS[dtype]), primitives.integers(shape, [delta], start), dtype=dtype
        )
    return primitives.literal(np.array(range(start, limit, delta)), dtype)


@operator("Reshape", "allowzero", static="shape", sign="kept", moves_data=True)
def reshaped(call: NodeCall) -> Tensor:
    (x,), asked = call.tensors, call.ints("shape")
    misfit = f"shape {x.shape} cannot become shape {asked}"
    require(call["allowzero"] or 0 not in asked[x.ndim :], misfit)
    shape = tuple(n if n or call["allowzero"] else x.shape[axis] for axis, n in enumerate(asked))
    if -1 in shape:
        require(rest := -math.prod(shape), misfit)
        shape = replaced(shape, shape.index(-1), x.size // rest)
    require(all(n >= 0 for n in shape) and math.prod(shape) == x.size, misfit)
    return reshape(x, checked_shape(shape))


@operator("Flatten", "axis", sign="kept", moves_data=True)
def flatten(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    axis = x.ndim if call["axis"] == x.ndim else axis_of(x.shape, call["axis"])
    return reshape(x, (count(x.shape, 0, axis), count(x.shape, axis)))


@operator("Squeeze", static="axes", moves_data=True)
def squeeze(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    axes = call.axes(x.shape, [axis for axis, n in enumerate(x.shape) if n == 1])
    require(all(x.shape[axis] == 1 for axis in axes), f"axes {axes} of shape {x.shape} must have extent 1")
    return x.transpose(*(axis for axis in range(x.ndim) if axis not in axes))


@operator("Unsqueeze", static="axes", moves_data=True)
def unsqueeze(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    rank, extents = x.ndim + len(call.ints("axes")), iter(x.shape)
    axes = call.axes((1,) * rank)
    return reshape(x, [1 if axis in axes else next(extents) for axis in range(rank)])


@operator("Transpose", "perm", moves_data=True)
def transpose(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    order = call.ints("perm", range(x.ndim)[::-1])
    require(sorted(order) == list(range(x.ndim)), f"perm {order} is not an order of the axes of shape {x.shape}")
    return x.transpose(*order)


@operator("Expand", static="shape", moves_data=True)
def expand(call: NodeCall) -> Tensor:
    (x,), asked = call.tensors, checked_shape(call.ints("shape"))
    shape = checked_shape(primitives.common_shape([x, other := primitives.number(0).broadcast(asked)]))
    other.broadcast(shape)  # which fails if it does not fit
    return x.broadcast(shape)


@operator("Tile", static="repeats", moves_data=True)
def tile(call: NodeCall) -> Tensor:
    (x,), counts = call.tensors, checked_shape(call.ints("repeats"))
    require(len(counts) == x.ndim, f"repeats {counts} must have a count for each axis of shape {x.shape}")
    return repeated(x, counts, each=False)


@operator("Concat", "axis", sign="kept", moves_data=True)
def concat(call: NodeCall) -> Tensor:
    pieces = call.tensors
    require(len({piece.ndim for piece in pieces}) == 1, f"shapes {[piece.shape for piece in pieces]} differ in rank")
    return primitives.concatenate(pieces, axis_of(pieces[0].shape, call["axis"]))


@operator("Split", "axis num_outputs", static="split", outputs=sys.maxsize, moves_data=True)
def split(call: NodeCall) -> list[Tensor]:
    (x,), outputs = call.tensors, len(call.node.outputs)
    axis = axis_of(x.shape, call["axis"])
    extent = x.shape[axis]
    even = -(-extent // outputs)
    lengths = call.ints("split") or (*[even] * (outputs - 1), extent - even * (outputs - 1))
    require(
        len(lengths) == outputs
        and call["num_outputs"] in (None, outputs)
        and all(n >= 0 for n in lengths)
        and sum(lengths) == extent,
        f"axis {axis} of shape {x.shape} cannot be split into {outputs} outputs of extents {lengths}",
    )
    return parts(x, axis, lengths)


def _blocked_image(call: NodeCall) -> tuple[Tensor, int]:
    (x,), side = call.tensors, call["blocksize"]
    require(x.ndim == 4 and side > 0, f"it needs 4 axes and a positive blocksize, but has {x.shape} and {side}")
    return x, side


@operator("DepthToSpace", "blocksize", choices={"mode": ("DCR", "CRD")}, moves_data=True)
def depth_to_space(call: NodeCall) -> Tensor:
    x, side = _blocked_image(call)
    batch, depth, height, width = x.shape
    require(depth and depth % side**2 == 0, f"the square of blocksize {side} must divide the {depth} channels")
    channels = depth // side**2
    if call["mode"] != "CRD":  # before opset 11 there is no mode
        blocks = x.split(1, side, side, channels).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.split(1, channels, side, side).transpose(0, 1, 4, 2, 5, 3)
    return joined(blocks, (batch, channels, height * side, width * side), [1, 1, 2, 2])


@operator("SpaceToDepth", "blocksize", choices={"mode": ("DCR", "CRD")}, moves_data=True)
def space_to_depth(call: NodeCall) -> Tensor:
    x, side = _blocked_image(call)
    height, width = x.shape[2:]
    require(height % side == width % side == 0, f"blocksize {side} must divide the size {x.shape[2:]}")
    blocks = x.split(3, width // side, side).split(2, height // side, side)
    return primitives.merged(blocks.transpose(0, *((1, 3, 5) if call["mode"] == "CRD" else (3, 5, 1)), 2, 4), 1, 3)
