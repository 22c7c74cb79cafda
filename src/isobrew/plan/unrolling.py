"""Lets a map over overlapping windows compute neighbours together, so that it loads what they share once."""

import dataclasses
import itertools
from collections import Counter

from isobrew.ir.extent import hints, stays_less, stays_multiple
from isobrew.ir.nodes import Loop
from isobrew.ir.tensor import INTEGERS, Shape, Tensor

from .fusion import MAX_OPERANDS
from .layout import strides_through
from .operands import Operands, substitute

MIN_TAPS = 9
MAX_AXES = 2
MAX_TARGETS = 4


def unrolled(loop: Loop, strides: Shape) -> Loop:
    """Takes pairs along the axes where that pays, given the strides of the first target's value."""
    if not loop.is_map or len(loop.operands) < MIN_TAPS or len(loop.targets) > MAX_TARGETS:
        return loop
    written = hints(strides_through(loop.targets[0], strides))
    reads = {i: loop.operands[i] for i in loop.live_operands()}
    counts = Counter(tensor.value for tensor in reads.values() if tensor.value is not INTEGERS)
    taps = {tensor for tensor in reads.values() if counts[tensor.value] >= MIN_TAPS}
    # A contiguous axis is left to the device's vectors.
    axes = [axis for axis, stride in enumerate(written) if stride != 1 and _overlap(taps, axis)][-MAX_AXES:]
    if not axes:
        return loop
    # An odd extent leaves a last pair whose second store must be dropped, so it has to fall outside the value.
    odd = [axis for axis in axes if not stays_multiple(2, loop.shape[axis])]
    if not all(_ends_with_value(target, axis) for axis in odd for target in loop.targets):
        return loop

    shape = tuple(-(-extent // 2) if axis in axes else extent for axis, extent in enumerate(loop.shape))
    axis_steps = [(axis, 1 + (axis in axes)) for axis in range(len(shape))]
    paired = dataclasses.replace(loop, shape=shape, operands=(), targets=(), results=())
    operands = Operands(paired)
    for corner in itertools.product(*(range(step) for _, step in axis_steps)):
        loads = {i: operands.load(tensor.view(shape, axis_steps, corner)) for i, tensor in reads.items()}
        paired.results += substitute(loop.results, loads)
        paired.targets += tuple(target.view(shape, axis_steps, corner) for target in loop.targets)
    paired.operands = tuple(operands.tensors)
    return paired if len(paired.operands) <= MAX_OPERANDS else loop


def _overlap(taps: set[Tensor], axis: int) -> bool:
    """Whether one step along the axis takes some tap to where another was."""
    return any(tap.axis_steps[axis][1] and tap._replace(origin=_moved(tap, axis, 1)) in taps for tap in taps)


def _ends_with_value(target: Tensor, axis: int) -> bool:
    along = target.axis_steps[axis][0]
    return stays_less(target.value.shape[along] - 1, _moved(target, axis, target.shape[axis])[along]) and all(
        step >= 0 for _, step in target.axis_steps
    )


def _moved(tensor: Tensor, axis: int, steps: int) -> tuple[int, ...]:
    along, step = tensor.axis_steps[axis]
    return tuple(start + steps * step * (k == along) for k, start in enumerate(tensor.origin))
