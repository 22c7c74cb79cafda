"""Operators that pick elements by position: Slice, Pad and the gathers."""

import functools
from typing import Any

import numpy as np

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.extent import least
from isobrew.ir.primitives import gather, reshape
from isobrew.ir.tensor import Tensor, replaced
from isobrew.ir.types import INT32, Array
from isobrew.limits import MAX_ELEMENTS
from isobrew.nn.shapes import axis_of, checked_shape, count


def _padded_places(mode: Any, extent: int, first: int, last: int) -> Array:
    return np.asarray(np.pad(np.arange(max(-first, 0), extent + min(last, 0)), (max(first, 0), max(last, 0)), mode))


PADDED_PLACES = {mode: functools.partial(_padded_places, mode) for mode in ("reflect", "edge", "wrap")}


def _clamped(index: int, extent: int, low: int, high: int) -> int:
    """Exporters write the ends of int64 for "all the way", which must not be added to."""
    return low if index < -extent else min(index + extent if index < 0 else index, high)


@operator("Slice", static="starts ends axes steps", moves_data=True)
def sliced(call: NodeCall) -> Tensor:
    (x,), starts, ends = call.tensors, call.ints("starts"), call.ints("ends")
    axes, steps = call.axes(x.shape, range(len(starts))), call.ints("steps", [1] * len(starts))
    require(len(starts) == len(ends) == len(axes) == len(steps), "starts, ends, axes and steps differ in length")
    require(all(steps), "a step must not be 0")
    shape, origin, axis_steps = list(x.shape), [0] * x.ndim, [(axis, 1) for axis in range(x.ndim)]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        n, behind = x.shape[axis], int(step < 0)
        start, end = _clamped(start, n, 0, n - behind), _clamped(end, n, -behind, n - behind)
        if (count := -((start - end) // step) if n else 0) > 0:
            origin[axis], axis_steps[axis] = start, (axis, step if count > 1 else 1)
        shape[axis] = max(count, 0)
    return x.view(shape, axis_steps, origin)


@operator(
    "Pad", "value", choices={"mode": ("constant", *PADDED_PLACES)}, static="pads constant_value axes", moves_data=True
)
def pad(call: NodeCall) -> Tensor:
    """A negative pad crops."""
    (x,), pads = call.tensors, call.ints("pads")
    axes = call.axes(x.shape, range(x.ndim))
    require(len(pads) == 2 * len(axes), f"pads {pads} must have two counts for each of {len(axes)} axes")
    require(all(-MAX_ELEMENTS // 2 < n <= MAX_ELEMENTS // 2 for n in pads), f"pads {pads} are too large")
    widths = {axis: (pads[k], pads[len(axes) + k]) for k, axis in enumerate(axes) if any(pads[k :: len(axes)])}
    shape = checked_shape(tuple(n + sum(widths.get(axis, ())) for axis, n in enumerate(x.shape)))
    if call["mode"] == "constant" and widths:
        fill = call.number("constant_value", call["value"] or 0)
        before = [widths.get(axis, (0, 0))[0] for axis in range(x.ndim)]
        return (
            primitives.copy(primitives.pad(x, before, shape, fill)) if x.size else primitives.full(shape, fill, x.dtype)
        )
    for axis, (first, last) in widths.items():
        n = x.shape[axis]
        require(
            n + least(first, 0) + least(last, 0) > 0, f"there is nothing to repeat along axis {axis} of shape {x.shape}"
        )
        along = replaced((1,) * x.ndim, axis, shape[axis])
        x = gather(x, axis, primitives.tabulated(PADDED_PLACES[call["mode"]], (n, first, last), along, INT32))
    return x


@operator("Gather", "axis", moves_data=True)
def take(call: NodeCall) -> Tensor:
    x = call.tensors[0]
    axis = axis_of(x.shape, call["axis"])
    indices = call.indices(1, x.shape[axis])
    shape = checked_shape(replaced(x.shape, axis, *indices.shape))
    if indices.size == 1 and (known := call.known(1)) is not None:
        index = known.item()
        return reshape(x.part(axis, index + x.shape[axis] if index < 0 else index, 1), shape)
    return reshape(gather(x, axis, reshape(indices, replaced((1,) * x.ndim, axis, count(indices.shape)))), shape)


@operator("GatherElements", "axis", moves_data=True)
def take_along_axis(call: NodeCall) -> Tensor:
    x, indices = call.tensors
    axis = axis_of(x.shape, call["axis"])
    require(x.ndim == indices.ndim, f"shapes {x.shape} and {indices.shape} differ in rank")
    reached = x.crop((0,) * x.ndim, replaced(indices.shape, axis, x.shape[axis]))
    return gather(reached, axis, call.indices(1, x.shape[axis]))
