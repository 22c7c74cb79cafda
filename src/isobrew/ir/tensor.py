"""Values, which are written once, and tensors, which are views of them. Neither says anything about memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from isobrew.errors import ModelError
from isobrew.limits import MAX_ELEMENTS
from isobrew.locks import cached_property

from .extent import is_symbolic, stays_equal, stays_less
from .types import FLOAT32, INT32, DType

Shape = tuple[int, ...]
# (axis, step): one step along an axis of a view is `step` steps along `axis` of what it views.
AxisStep = tuple[int, int]
BROADCAST: AxisStep = (0, 0)
SERIAL_NUMBERS = itertools.count()  # numbers values and loops in the order they are traced


def _identity(shape: Sequence[int]) -> tuple[AxisStep, ...]:
    return tuple([(axis, 1) if extent != 1 else BROADCAST for axis, extent in enumerate(shape)])


class Node:
    """An operation of a program: it reads tensors and writes its `targets`. `nodes.py` has the kinds.

    Its operands must not change once it is in use, since the values that it reads are cached.
    """

    targets: tuple[Tensor, ...]

    def reads(self) -> list[Tensor]:
        return []

    @property
    def is_symbolic(self) -> bool:
        return any(tensor.is_symbolic for tensor in (*self.reads(), *self.targets))

    @cached_property
    def _values_read(self) -> tuple[Value, ...]:
        return tuple({tensor.value: None for tensor in self.reads() if tensor.value is not INTEGERS})


class Value:
    """An array that `node` computes, or that the program is given if there is no node."""

    __slots__ = ("axis_steps", "dtype", "node", "serial", "shape", "size")

    def __init__(self, shape: Sequence[int], node: Node | None = None, dtype: DType = FLOAT32) -> None:
        self.dtype, self.axis_steps = dtype, _identity(shape)
        self.shape, self.node, self.serial, self.size = tuple(shape), node, next(SERIAL_NUMBERS), math.prod(shape)
        if self.size > MAX_ELEMENTS:
            raise ModelError(f"an array of shape {self.shape} has more than the limit of {MAX_ELEMENTS} elements")

    def whole(self) -> Tensor:
        return Tensor(self, self.shape, (0,) * len(self.shape), self.axis_steps)


# Reading these gives integers rather than memory: element i is i itself, for any i.
INTEGERS = Value((MAX_ELEMENTS,), dtype=INT32)


class Tensor(NamedTuple):
    """Element i of the tensor is the value's element at `origin` plus i[k] times `axis_steps[k]`, for every axis k.

    Transposes, slices, broadcasts and sliding windows all have this form. Where it points outside the
    value, the element is `fill`.
    """

    value: Value
    shape: Shape
    origin: tuple[int, ...]
    axis_steps: tuple[AxisStep, ...]
    fill: float = 0.0
    # The value's axes that get a bounds check even if this size needs none, so that one kernel serves all sizes.
    always_checked: tuple[int, ...] = ()

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic(*self.value.shape, *self.shape, *self.origin, *(step for _, step in self.axis_steps))

    @property
    def is_whole(self) -> bool:
        value = self.value
        return (
            stays_equal(self.shape, value.shape)
            and stays_equal(self.origin, (0,) * len(self.origin))
            and stays_equal(self.axis_steps, value.axis_steps)
        )

    def out_of_bounds_axes(self) -> list[int]:
        """The value's axes along which some element may lie outside it, and those that are `always_checked`."""
        if self.value is INTEGERS or 0 in self.shape:
            return []
        found = axes_outside(self.value.shape, self.shape, self.axis_steps, self.origin)
        return sorted({*found, *self.always_checked}) if self.always_checked else found

    def view(self, shape: Sequence[int], axis_steps: Sequence[AxisStep], origin: Sequence[int] = ()) -> Tensor:
        """A view in terms of this tensor's axes. To reach outside them, use `primitives.window`."""
        start = list(self.origin)
        for (axis, step), offset in zip(self.axis_steps, origin, strict=False):
            if step:
                start[axis] += step * offset
        composed = []
        for extent, (own, count) in zip(shape, axis_steps, strict=True):
            axis, step = self.axis_steps[own] if count and extent != 1 else BROADCAST
            composed.append((axis, step * count) if step else BROADCAST)
        return Tensor(self.value, tuple(shape), tuple(start), tuple(composed), self.fill, self.always_checked)

    def through(self, view: Tensor) -> Tensor:
        """Applies `view` to this tensor in place of its own value, which has this tensor's shape."""
        found = self.view(view.shape, view.axis_steps, view.origin)
        return (
            found._replace(always_checked=self.with_checks(*view.always_checked).always_checked)
            if view.always_checked
            else found
        )

    def with_checks(self, *axes: int) -> Tensor:
        axis_steps = (self.axis_steps[axis] for axis in axes)
        return self._replace(
            always_checked=tuple(sorted({*self.always_checked, *(along for along, step in axis_steps if step)}))
        )

    def arranged(self, shape: Sequence[int], axes: Sequence[int | None]) -> Tensor:
        """A view whose axis k is this tensor's `axes[k]`, or repeats where that is None."""
        return self.view(shape, [BROADCAST if axis is None else (axis, 1) for axis in axes])

    def transpose(self, *order: int) -> Tensor:
        return self.arranged([self.shape[axis] for axis in order], order)

    def broadcast(self, shape: Sequence[int], axis: int | None = None) -> Tensor:
        """Repeats up to a shape, with this tensor's axes starting at `axis`, or last as in NumPy."""
        if self.ndim == len(shape) and stays_equal(self.shape, shape):
            return self
        first = len(shape) - self.ndim if axis is None else axis
        fitted = shape[max(first, 0) : first + self.ndim]
        if len(fitted) != self.ndim or any(own not in (1, n) for own, n in zip(self.shape, fitted, strict=True)):
            raise ModelError(f"shape {self.shape} does not fit shape {tuple(shape)}")
        return self.arranged(shape, [k - first if 0 <= k - first < self.ndim else None for k in range(len(shape))])

    def crop(self, origin: Sequence[int], shape: Sequence[int]) -> Tensor:
        if not lies_inside(self.shape, shape, _identity(shape), origin) and 0 not in shape:
            raise ModelError(f"a part of shape {tuple(shape)} at {tuple(origin)} lies outside shape {self.shape}")
        return self.view(shape, _identity(shape), origin)

    def part(self, axis: int, start: int, count: int) -> Tensor:
        return self.crop(replaced((0,) * self.ndim, axis, start), replaced(self.shape, axis, count))

    def at(self, axis: int, position: int) -> Tensor:
        """One slice, without the axis."""
        return self.part(axis, position, 1).transpose(*(k for k in range(self.ndim) if k != axis))

    def split(self, axis: int, *extents: int) -> Tensor:
        """Views one axis as several."""
        parts = [(axis, step) for step in row_major_strides(extents)]
        axis_steps = _identity(self.shape)
        return self.view(replaced(self.shape, axis, *extents), [*axis_steps[:axis], *parts, *axis_steps[axis + 1 :]])


def reach(
    bounds: Shape, shape: Sequence[int], axis_steps: Sequence[AxisStep], origin: Sequence[int]
) -> Iterable[tuple[int, int, int]]:
    """For each of the bounds, the lowest and highest index that a view reads, and the bound."""
    low, high = list(origin), list(origin)
    for extent, (axis, step) in zip(shape, axis_steps, strict=True):
        if step:
            (high if step > 0 else low)[axis] += (extent - 1) * step
    return zip(low, high, bounds, strict=True)


def axes_outside(
    bounds: Shape, shape: Sequence[int], axis_steps: Sequence[AxisStep], origin: Sequence[int]
) -> list[int]:
    """With symbolic extents, those that are left at some sizes count too."""
    spans = enumerate(reach(bounds, shape, axis_steps, origin))
    return [axis for axis, (low, high, bound) in spans if not (stays_less(-1, low) and stays_less(high, bound))]


def lies_inside(bounds: Shape, shape: Sequence[int], axis_steps: Sequence[AxisStep], origin: Sequence[int]) -> bool:
    return all(low >= 0 and high < bound for low, high, bound in reach(bounds, shape, axis_steps, origin))


def axis_range(first: int, count: int) -> list[AxisStep]:
    """A view's steps for so many neighbouring axes, each as it is."""
    return [(axis, 1) for axis in range(first, first + count)]


def replaced(shape: Sequence[int], axis: int, *extents: int) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def row_major_strides(shape: Sequence[int]) -> Shape:
    strides, stride = [], 1
    for extent in reversed(shape):
        strides.append(stride)
        stride *= extent
    return tuple(strides[::-1])
