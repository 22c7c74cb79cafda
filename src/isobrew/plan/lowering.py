"""Turns a Loop over tensors into a Kernel over memory: strides, bounds checks, and axes ordered and merged."""

import functools
import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from isobrew.errors import ModelError
from isobrew.ir.extent import greatest, hint, hints, is_symbolic, stays_equal
from isobrew.ir.nodes import Contraction, Loop, Scatter, While
from isobrew.ir.rows import Rows
from isobrew.ir.scalar import constant, leaves
from isobrew.ir.tensor import INTEGERS, Shape, Tensor, Value
from isobrew.ir.types import INT16, INT32, KINDS
from isobrew.limits import MAX_ELEMENTS

from .kernels import (
    Access,
    Axes,
    BlockUnits,
    BoundsCheck,
    Factor,
    Kernel,
    KernelSpec,
    Matmul,
    Number,
    NumberRef,
    Region,
    Stride,
    TableRef,
    merged_axes,
)
from .layout import PanelWidth, offset_through, strides_through


class Location(NamedTuple):
    region: Region
    offset: int
    strides: Shape


Locate = Callable[[Value], Location]
_number_ref = functools.cache(NumberRef)  # a plan asks for the same few many thousand times


def require_reach(elements: int) -> None:
    """Kernels count with 32-bit integers, which a value's own size always fits, but its padding may not."""
    if elements > MAX_ELEMENTS:
        raise ModelError(f"with its padding, an operation spans {elements} elements; the limit is {MAX_ELEMENTS}")


class KernelBuilder:
    """Collects a kernel's numbers, regions, stride sets and checks, each distinct one once."""

    def __init__(self, loop: Loop, locate: Locate) -> None:
        self.locate, self.rank = locate, len(loop.shape) + len(loop.depth)
        self.numbers: list[int] = []
        self.regions: dict[Region, int] = {}
        self.stride_sets: dict[Shape, int] = {}
        self.checks: dict[tuple[int, int, int], int] = {}
        self.tables: dict[Axes, int] = {}
        self.traffic: Counter[Shape] = Counter()  # how often memory is touched with each stride set

    def number(self, value: int) -> Number:
        self.numbers.append(value)
        return _number_ref(len(self.numbers) - 1)

    def stride(self, value: int, innermost: bool = False) -> Number:
        is_fixed = type(value) is int and (value == 0 or (value == 1 and innermost))
        return value if is_fixed else self.number(value)

    def _padded(self, strides: Shape) -> Shape:
        return strides + (0,) * (self.rank - len(strides))

    def _stride_set(self, strides: Shape) -> int:
        return self.stride_sets.setdefault(self._padded(strides), len(self.stride_sets))

    def access(self, tensor: Tensor, weight: int, lookup: int | None = None) -> Access:
        fill = constant(tensor.fill, KINDS[tensor.dtype])
        if tensor.value is INTEGERS:
            return Access(
                None, self._stride_set(strides_through(tensor, (1,))), self.number(tensor.origin[0]), (), fill, None
            )
        region, offset, layout = self.locate(tensor.value)
        strides, checks = strides_through(tensor, layout), []
        self.traffic[hints(self._padded(strides))] += hint(weight)
        start, checked = offset + offset_through(tensor, layout), tensor.out_of_bounds_axes()
        if checked:
            span = sum(abs(step) * (n - 1) for step, n in zip(strides, tensor.shape, strict=True))
            require_reach(greatest(start, -start) + span)
        for axis in checked:
            steps = tuple([step if moved == axis else 0 for moved, step in tensor.axis_steps])
            check = self._stride_set(steps), tensor.origin[axis], tensor.value.shape[axis]
            checks.append(self.checks.setdefault(check, len(self.checks)))
        return Access(
            self.regions.setdefault(region, len(self.regions)),
            self._stride_set(strides),
            self.number(start),
            tuple(checks),
            fill,
            None if lookup is None else (self.number(layout[lookup]), self.number(tensor.value.shape[lookup])),
        )

    def bounds_checks(self) -> tuple[BoundsCheck, ...]:
        return tuple(BoundsCheck(which, self.number(at), self.number(limit)) for which, at, limit in self.checks)

    def offsets(self, extents: Shape, strides: Shape) -> Stride:
        axes = merged_axes(extents, strides)
        if len(axes) > 1:
            return TableRef(self.tables.setdefault(axes, len(self.tables)))
        return self.stride(axes[0][1] if axes else 0)


def lower(loop: Loop, locate: Locate, panel_width: PanelWidth) -> Kernel:
    builder = KernelBuilder(loop, locate)
    live_states = loop.live_states()
    steps = tuple([loop.steps[i] for i in live_states])
    folded = leaves(steps)[0]
    loads = tuple(
        (i, builder.access(loop.operands[i], 2 * math.prod(loop.depth) if i in folded else 2, loop.lookups.get(i)))
        for i in loop.live_operands()
    )
    if isinstance(loop, Scatter):
        scatter, stores = (builder.access(loop.targets[0], 3, loop.axis), steps[0], steps[1]), []
        states = [(i, constant(0, steps[i].kind), steps[i]) for i in live_states[3:]]
    else:
        scatter = None
        states = [(i, constant(loop.initial[i], loop.steps[i].kind), loop.steps[i]) for i in live_states]
        stores = [(builder.access(t, 3), result) for t, result in zip(loop.targets, loop.results, strict=True)]

    if isinstance(loop, Contraction):
        matmul, depth = _matmul(loop, locate, panel_width), []
        groups, rows, last = slice(loop.groups), slice(loop.groups, len(loop.shape) - 1), len(loop.shape) - 1
        extents = [math.prod(loop.shape[groups]), math.prod(loop.shape[rows]), loop.shape[last]]
        stride_sets = [
            (
                *(builder.offsets(loop.shape[part], strides[part]) for part in (groups, rows)),
                builder.stride(strides[last], True),
            )
            for strides in builder.stride_sets
        ]
    else:
        matmul, spanned = None, loop.shape + loop.depth
        outer = merge_axes(_loop_order(loop.shape, builder.traffic), spanned, list(builder.stride_sets)) or [(1, None)]
        inner = merge_axes(list(range(len(loop.shape), len(spanned))), spanned, list(builder.stride_sets))
        if isinstance(loop, Rows):
            outer, inner = outer + inner, []
        extents, depth = [extent for extent, _ in outer], [extent for extent, _ in inner]
        stride_sets = [
            tuple(
                builder.stride(0 if axis is None else strides[axis], k == len(outer) - 1)
                for k, (_, axis) in enumerate(outer + inner)
            )
            for strides in builder.stride_sets
        ]
    for count in math.prod(extents), *depth:
        require_reach(count)
    spec = KernelSpec(
        extents=tuple(map(builder.number, extents)),
        depth=tuple(map(builder.number, depth)),
        stride_sets=tuple(stride_sets),
        checks=builder.bounds_checks(),
        loads=loads,
        states=tuple(states),
        stores=tuple(stores),
        scatter=scatter,
        condition=steps[2] if isinstance(loop, While) else None,
        number_count=len(builder.numbers),
        region_types=tuple([region.dtype for region in builder.regions]),
        table_count=len(builder.tables),
        merges=tuple([loop.merges[i] for i in live_states]) if isinstance(loop, Rows) else (),
    )
    return Kernel(spec, tuple(builder.numbers), tuple(builder.regions), tuple(builder.tables), matmul)


def _loop_order(shape: Shape, traffic: Counter[Shape]) -> list[int]:
    """The axes in the order of the busiest stride set, ending with the one along which most traffic is contiguous."""
    busiest = [strides for strides, _ in traffic.most_common()]
    axes = [axis for axis, extent in enumerate(shape) if extent != 1]
    axes.sort(key=lambda axis: -next((abs(strides[axis]) for strides in busiest if strides[axis]), 0))
    if axes:
        last = max(axes[::-1], key=lambda a: sum(n for strides, n in traffic.items() if strides[a] == 1))
        axes.remove(last)
        axes.append(last)
    return axes


def merge_axes(order: list[int], extents: Shape, stride_sets: list[Shape]) -> list[tuple[int, int | None]]:
    """Joins neighbours that are one axis in every stride set. Gives (extent, the axis whose strides apply)."""
    merged: list[tuple[int, int | None]] = []
    previous = None
    for axis in order:
        extent = extents[axis]
        if extent == 1:
            continue
        if previous is not None and all(
            stays_equal(strides[previous], strides[axis] * extent) for strides in stride_sets
        ):
            extent *= merged.pop()[0]
        merged.append((extent, axis))
        previous = axis
    return merged


def _matmul(node: Contraction, locate: Locate, panel_width: PanelWidth) -> Matmul:
    column = len(node.shape) - 1

    def factor(tensor: Tensor, *parts: slice) -> Factor:
        region, offset, layout = locate(tensor.value)
        strides, offset = strides_through(tensor, layout), offset + offset_through(tensor, layout)
        if tensor.dtype == INT16:  # counted in words
            region, offset = Region(region.buffer, region.start // 2, INT32), offset // 2
            strides = tuple(stride // 2 for stride in strides)
        axes = (merged_axes(tensor.shape[part], strides[part]) for part in (slice(node.groups), *parts))
        return Factor(region, offset, *axes)

    left = factor(node.left, slice(node.groups, column), slice(column + 1, None))
    width, pitch = panel_width(node.shape[column]), strides_through(node.right, locate(node.right.value).strides)[-1]
    is_plain = (
        len(node.depth) == 1
        and not is_symbolic(pitch)
        and pitch > 0
        and not stays_equal((pitch, node.shape[column]), (width, width))
    )
    units = None
    if blocks := node.blocks:
        found = factor(blocks.units, slice(node.groups, column), slice(column + 1, -blocks.axes))
        if blocks.on_right:
            found = found._replace(depth=((math.prod(node.depth[: -blocks.axes]), width),))
        units = BlockUnits(found, math.prod(node.depth[-blocks.axes :]), blocks.on_right)
    return Matmul(left, factor(node.right), math.prod(node.depth), width, pitch if is_plain else 0, units)
