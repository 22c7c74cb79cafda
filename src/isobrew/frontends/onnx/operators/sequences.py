"""Sequences, which the host holds as lists of arrays, and optionals, which are their values or None."""

import itertools
from typing import Any

import numpy as np

from isobrew.errors import ModelError, require
from isobrew.frontends.onnx.host_operator import HostNodeCall, HostValue, host_operator
from isobrew.limits import MAX_COUNT, MAX_ELEMENTS, require_memory, within
from isobrew.nn.shapes import axis_of


def _position(call: HostNodeCall, operand: int, beyond: int = 0) -> int:
    """By default the last that is allowed."""
    length = len(call.values[0])
    position: int = call.number(operand, "position", length - 1 + beyond)
    require(-length <= position < length + beyond, f"position {position} is outside a sequence of length {length}")
    return position + length if position < 0 else position


@host_operator("SequenceEmpty", "dtype")
@host_operator("SequenceConstruct")
def construct(call: HostNodeCall) -> list[HostValue]:
    return [list(call.values)]


@host_operator("SequenceLength")
def length(call: HostNodeCall) -> list[HostValue]:
    return [np.array(len(call.values[0]), np.int64)]


@host_operator("SequenceAt")
def element(call: HostNodeCall) -> list[HostValue]:
    return [call.values[0][_position(call, 1)]]


@host_operator("SequenceInsert")
def insert(call: HostNodeCall) -> list[HostValue]:
    longer = list(call.values[0])
    longer.insert(_position(call, 2, beyond=1), call.values[1])
    return [longer]


@host_operator("SequenceErase")
def erase(call: HostNodeCall) -> list[HostValue]:
    sequence, position = call.values[0], _position(call, 1)
    return [[*sequence[:position], *sequence[position + 1 :]]]


@host_operator("SplitToSequence", "axis keepdims")
def split(call: HostNodeCall) -> list[HostValue]:
    """One number is the length of every part but the last. Without any, each part is one slice."""
    x, given = call.values[0], call.optional(1)
    axis = axis_of(x.shape, call["axis"])
    extent = x.shape[axis]
    if given is None or given.ndim == 0:
        require((each := call.number(1, "split", 1)) > 0, f"split is {each}, but must be positive")
        within(-(-extent // each), MAX_COUNT, "the number of parts")
        bounds = [*range(0, extent, each), extent]
    else:
        within(given.size, MAX_COUNT, "the number of parts")
        lengths = given.tolist()
        is_valid = given.ndim == 1 and min(lengths, default=0) >= 0 and sum(lengths) == extent
        require(is_valid, f"axis {axis} of shape {x.shape} cannot be split into parts of extents {lengths}")
        bounds = list(itertools.accumulate(lengths, initial=0))
    parts = [x[(slice(None),) * axis + (slice(*pair),)] for pair in itertools.pairwise(bounds)]
    return [[part.squeeze(axis) for part in parts] if given is None and not call["keepdims"] else parts]


@host_operator("ConcatFromSequence", "axis", choices={"new_axis": (0, 1)})
def concatenate(call: HostNodeCall) -> list[HostValue]:
    (sequence,) = call.values
    require(sequence, "its sequence is empty")
    axis = axis_of(sequence[0].shape + (1,) * call["new_axis"], call["axis"])
    within(size := sum(each.size for each in sequence), MAX_ELEMENTS, "the number of elements to join")
    require_memory(size * sequence[0].itemsize)
    join: Any = np.stack if call["new_axis"] else np.concatenate
    try:
        return [join(sequence, axis)]
    except ValueError:
        shapes = list(dict.fromkeys(each.shape for each in sequence))
        raise ModelError(f"shapes {shapes} cannot be joined along axis {axis}") from None


@host_operator("Optional", "type")
def optional(call: HostNodeCall) -> list[HostValue]:
    return [call.optional(0)]


@host_operator("OptionalHasElement")
def has_element(call: HostNodeCall) -> list[HostValue]:
    return [np.array(call.optional(0) is not None)]


@host_operator("OptionalGetElement")
def get_element(call: HostNodeCall) -> list[HostValue]:
    require(call.values[0] is not None, "its optional input holds nothing")
    return [call.values[0]]
