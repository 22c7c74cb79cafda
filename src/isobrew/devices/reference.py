"""The definition of every result: a program's nodes evaluated one by one in NumPy, with no planner."""

import math
import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from isobrew.interruptions import call_all
from isobrew.ir.evaluate import evaluate, fused_multiply_add
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.nodes import (
    CHAIN,
    Assembly,
    Blocks,
    Contraction,
    LateLiteral,
    Literal,
    Loop,
    Reshape,
    Scatter,
    While,
    nodes_behind,
)
from isobrew.ir.scalar import Scalar, constant
from isobrew.ir.scan import Scan
from isobrew.ir.tensor import INTEGERS, Node, Shape, Tensor, Value
from isobrew.ir.types import FLOAT16, KINDS, Array, Real, held_as
from isobrew.plan.printing import PlanPrinter
from isobrew.plan.program import Placed, Program

from .base import Executable, HostDevice


class ReferenceDevice(HostDevice):
    def __init__(self, real: Real = np.float32) -> None:
        self.real = real
        self.name = "reference" if real == np.float32 else "float64"
        self.description = f"NumPy in {np.dtype(real)}, slow"

    def compile(self, program: Program) -> Executable:
        executable = _Interpreted(self, program)
        PlanPrinter(program).nodes("traced", executable.nodes)
        return executable


class _Interpreted(Executable):
    def __init__(self, device: ReferenceDevice, program: Program) -> None:
        self.device, self.program = device, program
        self.nodes = nodes_behind([*program.outputs, *program.updates.values()], program.inputs)
        held = [(tensor, held_as(tensor.dtype, device.real)) for tensor in program.outputs]
        self.outputs = [device.allocate(t.size * dtype.itemsize).row_major(t.shape, dtype) for t, dtype in held]
        self.nbytes = sum(tensor.size * dtype.itemsize for tensor, dtype in held)

    @default_float_mode()
    def run(self, stamp: Hashable = ()) -> None:
        def array(placed: Placed) -> Array:
            return _raw(self.device.array(placed))

        inputs = self.program.inputs
        machine = _Machine(self.device.real, {value: array(placed).copy() for value, placed in inputs.items()})
        with np.errstate(all="ignore"):
            for node in self.nodes:
                machine.execute(node)
        updates = [(inputs[value], tensor) for value, tensor in self.program.updates.items()]
        stores = *zip(self.outputs, self.program.outputs, strict=True), *updates
        call_all((operator.setitem, array(placed), ..., machine.read(tensor)) for placed, tensor in stores)


def _raw(array: Array) -> Array:
    """Programs see a float16 as its bits."""
    return array.view(np.uint16) if array.dtype == FLOAT16 else array


def _coordinates(tensor: Tensor, rank: int, step: Shape = ()) -> list[Array]:
    """For each axis of the value, where the tensor's first `rank` axes point with the others held at `step`."""
    indices: list[Any] = [*np.indices(tensor.shape[:rank], sparse=True), *step]
    found = [np.full((1,) * rank, start) for start in tensor.origin]
    for index, (axis, distance) in zip(indices, tensor.axis_steps, strict=False):
        if distance:
            found[axis] = found[axis] + index * distance
    return found


def _inside(coordinates: list[Array], shape: Shape) -> Array:
    inside = np.asarray(True)
    for coordinate, extent in zip(coordinates, shape, strict=True):
        inside = inside & (coordinate >= 0) & (coordinate < extent)
    return inside


def _without_columns(node: Contraction, factor: Tensor) -> Tensor:
    return factor.at(len(node.shape) - 1, 0)


def _without_rows(node: Contraction, factor: Tensor) -> Tensor:
    for _ in node.shape[node.groups : -1]:
        factor = factor.at(node.groups, 0)
    return factor


class _Machine:
    def __init__(self, real: Real, arrays: dict[Value, Array]) -> None:
        self.real, self.arrays = real, arrays

    def load(self, tensor: Tensor, coordinates: list[Array]) -> Array:
        if tensor.value is INTEGERS:
            return coordinates[0]
        array, inside = self.arrays[tensor.value], _inside(coordinates, tensor.value.shape)
        if array.size and inside.all():
            return np.asarray(array[tuple(coordinates)])
        fill = np.asarray(constant(tensor.fill, KINDS[tensor.dtype]).detail).astype(array.dtype)
        if not array.size:
            return fill
        clipped = tuple(np.clip(c, 0, extent - 1) for c, extent in zip(coordinates, tensor.value.shape, strict=True))
        return np.where(inside, array[clipped], fill)

    def read(self, tensor: Tensor) -> Array:
        if tensor.is_whole and tensor.value is not INTEGERS:
            return self.arrays[tensor.value]
        return np.broadcast_to(self.load(tensor, _coordinates(tensor, tensor.ndim)), tensor.shape)

    def store(self, target: Tensor, coordinates: list[Array], elements: Array, add: bool = False) -> None:
        inside = np.broadcast_to(_inside(coordinates, target.value.shape), target.shape)
        where = tuple(np.broadcast_to(coordinate, target.shape)[inside] for coordinate in coordinates)
        array, chosen = self.arrays[target.value], np.broadcast_to(elements, target.shape)[inside]
        chosen = chosen.astype(array.dtype, copy=False)
        if where:
            array[where] = array[where] + chosen if add else chosen
        else:
            array[...] = chosen[0]

    def execute(self, node: Node) -> None:
        for target in node.targets:
            self.arrays[target.value] = _raw(np.zeros(target.value.shape, held_as(target.dtype, self.real)))
        if isinstance(node, Literal):
            results = [_raw(node.array)]
        elif isinstance(node, LateLiteral):
            numbers = np.array(node.function(*map(int, node.sizes)), node.targets[0].dtype)
            results = [_raw(numbers.reshape(node.targets[0].shape))]
        elif isinstance(node, Reshape):
            results = [self.read(node.source).reshape(node.targets[0].shape)]
        elif isinstance(node, Assembly):
            results = [self.read(piece) for piece in node.pieces]
        elif isinstance(node, Scan):
            return self.scan(node)
        elif isinstance(node, While):
            return self.repeat(node)
        elif isinstance(node, Scatter):
            return self.scatter(node)
        else:
            assert isinstance(node, Loop)
            states = [self.contract(node)] if isinstance(node, Contraction) else self.fold(node)
            results = self.evaluate(node, node.results, states)
        for target, result in zip(node.targets, results, strict=True):
            self.store(target, _coordinates(target, target.ndim), result)
        return None

    def evaluate(self, loop: Loop, roots: tuple[Scalar, ...], states: list[Array], step: Shape = ()) -> list[Array]:
        def leaf(node: Scalar, index: Array | None = None) -> Array:
            if node.op == "state":
                return states[int(node.detail)]
            operand = loop.operands[node.detail]
            coordinates = _coordinates(operand, len(loop.shape), step)
            if index is not None:
                coordinates[loop.lookups[node.detail]] = index
            return self.load(operand, coordinates)

        return evaluate(roots, leaf, self.real)

    def fold(self, loop: Loop) -> list[Array]:
        initial = tuple(constant(number, step.kind) for number, step in zip(loop.initial, loop.steps, strict=True))
        states = self.evaluate(loop, initial, [])
        for step in np.ndindex(loop.depth):
            states = self.evaluate(loop, loop.steps, states, step)
        return states

    def scatter(self, node: Scatter) -> None:
        coordinates = _coordinates(node.targets[0], len(node.shape))
        for step in np.ndindex(node.depth):
            coordinates[node.axis], update = self.evaluate(node, node.steps, [], step)
            self.store(node.targets[0], coordinates, update, add=True)

    def repeat(self, node: While) -> None:
        coordinates = _coordinates(node.targets[0], len(node.shape))
        states = self.evaluate(node, tuple(constant(0, step.kind) for step in node.steps), [])
        while np.any((states := self.evaluate(node, node.steps, states))[2]):
            coordinates[node.axis] = states[0]
            self.store(node.targets[0], coordinates, states[1], add=True)

    def scan(self, node: Scan) -> None:
        histories = [self.arrays[target.value] for target in node.targets]
        sources = [*histories, *map(self.read, node.sequences)]
        for history, initial in zip(histories, node.initial, strict=True):
            history[0] = self.read(initial)
        for t in range(node.count):
            self.arrays.update(zip(node.states + node.elements, (source[t, ...] for source in sources), strict=True))
            for inner in node.body:
                self.execute(inner)
            for history, result in zip(histories, node.results, strict=True):
                history[t + 1] = self.read(result)

    def contract(self, node: Contraction) -> Array:
        groups, columns, depth = math.prod(node.shape[: node.groups]), node.shape[-1], math.prod(node.depth)
        a = self.read(_without_columns(node, node.left)).reshape(groups, -1, depth)
        b = self.read(_without_rows(node, node.right)).reshape(groups, columns, depth)
        if node.blocks:
            return self.add_blocks(node, node.blocks, a.view(np.float16), b.view(np.float16)).reshape(node.shape)
        if node.is_integer:  # float64 holds every partial sum exactly
            a, b = (np.ascontiguousarray(x).view(byte).astype(np.float64) for x, byte in ((a, np.uint8), (b, np.int8)))
            return (a @ b.transpose(0, 2, 1)).astype(np.int64).astype(np.int32).reshape(node.shape)
        if self.real == np.float64:  # the yardstick has no order to keep
            return (a @ b.transpose(0, 2, 1)).reshape(node.shape)
        total = np.zeros((groups, a.shape[1], columns), np.float32)
        for start in range(0, depth, CHAIN):
            chain = np.zeros_like(total)
            for k in range(start, min(start + CHAIN, depth)):
                chain = fused_multiply_add(a[:, :, None, k], b[:, None, :, k], chain)
            total += chain
        return total.reshape(node.shape)

    def add_blocks(self, node: Contraction, blocks: Blocks, a: Array, b: Array) -> Array:
        length, units = math.prod(node.depth[-blocks.axes :]), blocks.one_unit_each()
        if blocks.on_right:
            scales = self.read(_without_rows(node, units)).reshape(len(b), 1, b.shape[1], -1)
        else:
            scales = self.read(_without_columns(node, units)).reshape(*a.shape[:2], 1, -1)
        a, b = (x.astype(np.float64).reshape(*x.shape[:2], -1, length) for x in (a, b))
        total = np.zeros((*a.shape[:2], b.shape[1]), np.float32)
        for block in range(a.shape[2]):
            exact = a[:, :, block] @ b[:, :, block].transpose(0, 2, 1)  # in any order
            total = fused_multiply_add(exact.astype(np.float32), scales[..., block], total)
        return total
