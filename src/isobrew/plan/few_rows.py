"""Makes a fold of a product of a few rows with the transpose of data, as of one token's queries with a cache of keys.

A contraction would first pack that factor, which takes longer than so few products. A fold reads it where it lies.
"""

import math

import numpy as np

from isobrew.ir.extent import is_symbolic
from isobrew.ir.nodes import CHAIN, Contraction, Loop, values_read, values_written
from isobrew.ir.scalar import fma, load, state
from isobrew.ir.tensor import Node, Tensor, Value
from isobrew.ir.types import FLOAT32

MAX_ROWS = 8  # each takes a register


def fold_few_rows(nodes: list[Node], parameters: set[Value]) -> list[Node]:
    """It must come before fusion, while a contraction stores nothing but its sum."""
    from_parameters, result = set(parameters), []
    for node in nodes:
        if from_parameters.issuperset(values_read(node)):
            from_parameters.update(values_written(node))
        suits = isinstance(node, Contraction) and node.right.value not in from_parameters and _suits(node)
        result.append(_as_fold(node) if suits else node)  # type: ignore[arg-type]
    return result


def _suits(node: Contraction) -> bool:
    rows = node.shape[node.groups : -1]
    if node.right.dtype != FLOAT32 or len(node.depth) != 1 or is_symbolic(*rows, *node.depth):
        return False
    return math.prod(rows) <= MAX_ROWS and node.depth[0] <= CHAIN and _is_innermost(node.right)


def _is_innermost(tensor: Tensor) -> bool:
    """Whether its last axis is the last one of the value behind any maps. Layouts are not chosen yet."""
    while isinstance(maker := tensor.value.node, Loop) and maker.is_map and maker.targets[0].is_whole:
        along = [seen for operand in maker.reads() if (seen := operand.through(tensor)).axis_steps[-1][1]]
        if not along:
            break
        tensor = along[0]
    axis, step = tensor.axis_steps[-1]
    return type(step) is int and (axis, step) == (len(tensor.value.shape) - 1, 1)


def _as_fold(node: Contraction) -> Loop:
    """With a state for each row, which is its one chain."""
    rows = list(np.ndindex(node.shape[node.groups : -1]))

    def at(tensor: Tensor, row: tuple[int, ...]) -> Tensor:
        others = [*range(node.groups), *range(node.groups + len(row), tensor.ndim)]
        return tensor.view([tensor.shape[k] for k in others], [(k, 1) for k in others], (*[0] * node.groups, *row))

    return Loop(
        shape=(*node.shape[: node.groups], node.shape[-1]),
        depth=node.depth,
        operands=(at(node.right, rows[0]), *(at(node.left, row) for row in rows)),
        initial=(0.0,) * len(rows),
        steps=tuple(fma(load(1 + k), load(0), state(k)) for k in range(len(rows))),
        results=tuple(0.0 + state(k) for k in range(len(rows))),
        targets=tuple(at(node.targets[0], row) for row in rows),
        inner=node.groups,
        serial=node.serial,
    )
