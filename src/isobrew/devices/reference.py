"""The definition of every result: a program's nodes evaluated one by one in NumPy, with no planner."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from isobrew.ir.evaluate import evaluate, fused_multiply_add
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.nodes import CHAIN, Assembly, Contraction, Literal, Loop, Reshape, Scatter, nodes_behind
from isobrew.ir.scalar import Scalar
from isobrew.ir.tensor import INTEGERS, Node, Shape, Tensor, Value
from isobrew.ir.types import Array
from isobrew.plan.printing import PlanPrinter
from isobrew.plan.program import Program

from .base import Executable, HostDevice


class ReferenceDevice(HostDevice):
    def __init__(self, dtype: type[np.floating[Any]] = np.float32) -> None:
        self.dtype = dtype
        self.name = "reference" if dtype == np.float32 else "float64"
        self.description = f"NumPy in {np.dtype(dtype)}, slow"

    def compile(self, program: Program) -> Executable:
        executable = _Interpreted(self, program)
        PlanPrinter(program).nodes("traced", executable.nodes)
        return executable


class _Interpreted(Executable):
    def __init__(self, device: ReferenceDevice, program: Program) -> None:
        self.device, self.program = device, program
        self.nodes = nodes_behind([*program.outputs, *program.updates.values()], program.inputs)
        self.outputs = [device.allocate(tensor.size).row_major(tensor.shape) for tensor in program.outputs]
        self.size = sum(tensor.size for tensor in program.outputs)

    @default_float_mode()
    def run(self, stamp: Hashable = ()) -> None:
        inputs, array = self.program.inputs, self.device.array
        machine = _Machine(self.device.dtype, {value: array(placed).copy() for value, placed in inputs.items()})
        with np.errstate(all="ignore"):
            for node in self.nodes:
                machine.execute(node)
        updates = [(inputs[value], tensor) for value, tensor in self.program.updates.items()]
        for placed, tensor in *zip(self.outputs, self.program.outputs, strict=True), *updates:
            array(placed)[...] = machine.read(tensor)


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


class _Machine:
    def __init__(self, dtype: type[np.floating[Any]], arrays: dict[Value, Array]) -> None:
        self.dtype, self.arrays = dtype, arrays

    def load(self, tensor: Tensor, coordinates: list[Array]) -> Array:
        if tensor.value is INTEGERS:
            return coordinates[0]
        if not tensor.value.size:
            return np.asarray(tensor.fill, self.dtype)
        clipped = tuple(np.clip(c, 0, extent - 1) for c, extent in zip(coordinates, tensor.value.shape, strict=True))
        return np.where(_inside(coordinates, tensor.value.shape), self.arrays[tensor.value][clipped], tensor.fill)

    def read(self, tensor: Tensor) -> Array:
        if tensor.is_whole:
            return self.arrays[tensor.value]
        return np.broadcast_to(self.load(tensor, _coordinates(tensor, tensor.ndim)), tensor.shape)

    def store(self, target: Tensor, coordinates: list[Array], elements: Array, add: bool = False) -> None:
        inside = np.broadcast_to(_inside(coordinates, target.value.shape), target.shape)
        where = tuple(np.broadcast_to(coordinate, target.shape)[inside] for coordinate in coordinates)
        array, chosen = self.arrays[target.value], np.broadcast_to(elements, target.shape)[inside]
        if where:
            array[where] = array[where] + chosen if add else chosen
        else:
            array[...] = chosen[0]

    def execute(self, node: Node) -> None:
        for target in node.targets:
            self.arrays[target.value] = np.zeros(target.value.shape, self.dtype)
        if isinstance(node, Literal):
            results = [node.array]
        elif isinstance(node, Reshape):
            results = [self.read(node.source).reshape(node.targets[0].shape)]
        elif isinstance(node, Assembly):
            results = [self.read(piece) for piece in node.pieces]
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

        return evaluate(roots, leaf, self.dtype)

    def fold(self, loop: Loop) -> list[Array]:
        states = [np.asarray(initial, self.dtype) for initial in loop.initial]
        for step in np.ndindex(loop.depth):
            states = self.evaluate(loop, loop.steps, states, step)
        return states

    def scatter(self, node: Scatter) -> None:
        coordinates = _coordinates(node.targets[0], len(node.shape))
        for step in np.ndindex(node.depth):
            coordinates[node.axis], update = self.evaluate(node, node.steps, [], step)
            self.store(node.targets[0], coordinates, update, add=True)

    def contract(self, node: Contraction) -> Array:
        groups, columns, depth = math.prod(node.shape[: node.groups]), node.shape[-1], math.prod(node.depth)
        right = node.right
        for _ in node.shape[node.groups : -1]:
            right = right.at(node.groups, 0)
        a = self.read(node.left.at(len(node.shape) - 1, 0)).reshape(groups, -1, depth)
        b = self.read(right).reshape(groups, columns, depth)
        if self.dtype == np.float64:  # the yardstick has no order to keep
            return (a @ b.transpose(0, 2, 1)).reshape(node.shape)
        total = np.zeros((groups, a.shape[1], columns), np.float32)
        for start in range(0, depth, CHAIN):
            chain = np.zeros_like(total)
            for k in range(start, min(start + CHAIN, depth)):
                chain = fused_multiply_add(a[:, :, None, k], b[:, None, :, k], chain)
            total += chain
        return total.reshape(node.shape)
