"""Evaluates small tensors whose elements are symbolic extents, as a model's shape arithmetic needs."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import size_ratios
from .extent import is_symbolic
from .nodes import Assembly, Contraction, Literal, Loop, Reshape, Scatter, nodes_behind
from .scalar import BITS, Scalar, constant
from .size_ratios import NotSizeArithmetic, as_numbers, ratio_of
from .size_trace import CURRENT
from .tensor import INTEGERS, Node, Shape, Tensor, Value
from .types import DTYPES, FLOAT32, Array

MAX_SIZE = 64  # elements of a value


def _of_sizes(function: Callable[[int, int], int]) -> Callable[[int, int], int]:
    """For an operation that reads its operands as unsigned."""

    def checked(a: int, b: int) -> int:
        if a < 0 or b < 0:
            raise NotSizeArithmetic
        return function(a, b)

    return checked


def _of_constants(function: Callable[[int, int], int]) -> Callable[[int, int], int]:
    def checked(a: int, b: int) -> int:
        if is_symbolic(a, b):
            raise NotSizeArithmetic
        return function(a, b)

    return checked


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "eq")},
    **{name.rstrip("_"): _of_constants(getattr(operator, name)) for name in ("and_", "or_", "xor")},
    "udiv": _of_sizes(operator.floordiv),
    "shr": _of_sizes(lambda a, count: a // 2 ** int(count)),
    "convert": lambda a: a,
}


def follows_extents(tensors: Sequence[Tensor]) -> bool:
    if (trace := CURRENT.get()) is None or not trace.is_symbolic:
        return False
    return any(tensor.is_symbolic for tensor in tensors) or any(node.is_symbolic for node in nodes_behind(tensors))


def size_values(tensors: Sequence[Tensor]) -> list[Array] | None:
    """Arrays of objects where an element is symbolic. None if the tensors are not such shape arithmetic."""
    machine = _Machine()
    try:
        for node in nodes_behind(tensors):
            machine.execute(node)
        found = [as_numbers(machine.elements(t)) if t.dtype == FLOAT32 else machine.elements(t) for t in tensors]
    except NotSizeArithmetic:
        return None
    arrays = []
    for tensor, elements in zip(tensors, found, strict=True):
        array = np.empty(len(elements), object if is_symbolic(*elements) else tensor.dtype)
        for position, element in enumerate(elements):
            array[position] = element
        arrays.append(array.reshape(tensor.shape))
    return arrays


def _indices(shape: Shape) -> list[Shape]:
    if is_symbolic(*shape) or np.prod(shape, dtype=float) > MAX_SIZE:
        raise NotSizeArithmetic
    return list(itertools.product(*map(range, shape)))


def _coordinates(tensor: Tensor, index: Shape) -> list[int]:
    found = list(tensor.origin)
    for position, (axis, step) in zip(index, tensor.axis_steps, strict=False):
        if position and step:
            found[axis] += position * step
    return found


class _Machine:
    def __init__(self) -> None:
        self._values: dict[Value, dict[Shape, Any]] = {}

    def load(self, tensor: Tensor, coordinates: list[int]) -> Any:
        if tensor.value is INTEGERS:
            return coordinates[0]
        if is_symbolic(*coordinates):
            raise NotSizeArithmetic
        fill = tensor.fill if tensor.dtype == FLOAT32 else int(tensor.fill)
        return self._values[tensor.value].get(tuple(coordinates), fill)

    def elements(self, tensor: Tensor) -> list[Any]:
        return [self.load(tensor, _coordinates(tensor, index)) for index in _indices(tensor.shape)]

    def execute(self, node: Node) -> None:
        for target in node.targets:
            if target.dtype not in (DTYPES["bool"], DTYPES["int"], DTYPES["long"], FLOAT32):
                raise NotSizeArithmetic
            self._values[target.value] = dict.fromkeys(_indices(target.value.shape), 0)
        if isinstance(node, Literal):
            results = [node.array.ravel().tolist()]
        elif isinstance(node, Reshape | Assembly):
            results = [self.elements(tensor) for tensor in node.reads()]
        elif isinstance(node, Loop) and not isinstance(node, Contraction | Scatter):
            by_position = [self._loop(node, index) for index in _indices(node.shape)]
            results = [[each[k] for each in by_position] for k in range(len(node.targets))]
        else:
            raise NotSizeArithmetic
        for target, elements in zip(node.targets, results, strict=True):
            stored = self._values[target.value]
            for index, element in zip(_indices(target.shape), elements, strict=True):
                if (place := tuple(map(int, _coordinates(target, index)))) in stored:
                    stored[place] = element

    def _loop(self, loop: Loop, index: Shape) -> list[Any]:
        states = [constant(initial, step.kind).detail for initial, step in zip(loop.initial, loop.steps, strict=True)]
        for depth_index in _indices(loop.depth) if loop.steps else ():
            states = [self._evaluate(step, loop, index + depth_index, states) for step in loop.steps]
        return [self._evaluate(result, loop, index, states) for result in loop.results]

    def _evaluate(self, root: Scalar, loop: Loop, index: Shape, states: list[Any]) -> Any:
        known: dict[Scalar, Any] = {}

        def value(node: Scalar) -> Any:
            if node not in known:
                known[node] = _wrapped(computed(node), node)
            return known[node]

        def computed(node: Scalar) -> Any:
            if node.op == "select":  # lazily, so that the other branch adds no guards
                return value(node.args[1 if value(node.args[0]) else 2])
            if node.op == "and" and node.kind == "bool":
                return all(map(value, node.args))
            if node.op == "lt" and node.args[0].op == "xor" and node.args[1].detail == 0 and node.args[1].op == "const":
                first, second = map(value, node.args[0].args)  # how a division asks whether signs differ
                return (first < 0) != (second < 0)
            if node.op in ("const", "state"):
                return node.detail if node.op == "const" else states[node.detail]
            if node.op in ("load", "lookup"):
                coordinates = _coordinates(operand := loop.operands[node.detail], index)
                if node.args:
                    coordinates[loop.lookups[node.detail]] = value(node.args[0])
                return self.load(operand, coordinates)
            operations = size_ratios.OPERATIONS if node.args[0].kind == "float" else _OPERATIONS
            if node.op not in operations or node.kind == "double":
                raise NotSizeArithmetic
            found = operations[node.op](*map(value, node.args))
            return ratio_of(found) if (node.op, node.kind) == ("convert", "float") else found

        return value(root)


def _wrapped(number: Any, node: Scalar) -> Any:
    if node.kind == "bool":
        return bool(number)
    if node.kind == "float":
        return number
    if node.kind not in BITS:
        raise NotSizeArithmetic
    # A symbolic int64 needs no guard of its own, since an overflow fails the evaluation.
    if is_symbolic(number) and (node.kind == "long" or -(2**31) <= number < 2**31):
        return number
    return constant(number, node.kind).detail
