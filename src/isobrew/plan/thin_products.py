"""Makes folds of the products that would waste a CPU's tiles. A fold reads its factors where they lie.

One is a few rows times the transpose of data, as one token's queries times a cache of keys: packing the cache would
take longer than so few products. The other has one column, which would leave all lanes but one idle.
"""

import math

import numpy as np

from isobrew.ir.extent import is_symbolic
from isobrew.ir.nodes import CHAIN, Contraction, Loop, values_read, values_written
from isobrew.ir.scalar import fma, load, state
from isobrew.ir.tensor import Node, Shape, Tensor, Value
from isobrew.ir.types import FLOAT32

MAX_SUMS = 8  # each takes a register
MIN_ROWS = 16  # to fill a vector


def fold_thin_products(nodes: list[Node], parameters: set[Value]) -> list[Node]:
    """It must come before fusion, while a contraction stores nothing but its sum."""
    from_parameters, result = set(parameters), []
    for node in nodes:
        if from_parameters.issuperset(values_read(node)):
            from_parameters.update(values_written(node))
        elif isinstance(node, Contraction) and _is_one_chain(node):
            node = _with_one_column(node) or (node.right.value not in from_parameters and _with_few_rows(node)) or node
        result.append(node)
    return result


def reads_plain_rows(node: Contraction, strides: Shape, width: int) -> bool:
    """Whether a batch of products is better off with its right factor, which has these strides, unpacked."""
    *_, along_columns, pitch = strides
    if not (node.groups and len(node.depth) == 1 and _are_few(*node.shape[node.groups : -1])):
        return False
    columns = node.shape[-1]
    return not is_symbolic(columns, along_columns, pitch) and columns % width == 0 and along_columns == 1 and pitch > 0


def _is_one_chain(node: Contraction) -> bool:
    if node.right.dtype != FLOAT32 or is_symbolic(*node.depth):
        return False
    return 1 < math.prod(node.depth) == max(node.depth) <= CHAIN


def _are_few(*extents: int) -> bool:
    return not is_symbolic(*extents) and math.prod(extents) <= MAX_SUMS


def _with_few_rows(node: Contraction) -> Loop | None:
    if not (_are_few(*node.shape[node.groups : -1]) and _is_innermost(node.right)):
        return None
    return _as_fold(node, node.right, node.left, list(range(node.groups, len(node.shape) - 1)))


def _with_one_column(node: Contraction) -> Loop | None:
    """Groups that share their left factor are summed together."""
    *rows, columns = node.shape[node.groups :]
    if is_symbolic(columns) or columns > 1 or not rows or not (is_symbolic(rows[-1]) or rows[-1] >= MIN_ROWS):
        return None
    sharing = [axis for axis in range(node.groups) if not node.left.axis_steps[axis][1]]
    sharing = sharing if _are_few(*(node.shape[axis] for axis in sharing)) else []
    return _as_fold(node, node.left, node.right, [*sharing, len(node.shape) - 1])


def _is_innermost(tensor: Tensor) -> bool:
    """Whether its last axis is the last one of the value behind any maps. Layouts are not chosen yet."""
    while isinstance(maker := tensor.value.node, Loop) and maker.is_map and maker.targets[0].is_whole:
        along = [seen for operand in maker.reads() if (seen := operand.through(tensor)).axis_steps[-1][1]]
        if not along:
            break
        tensor = along[0]
    axis, step = tensor.axis_steps[-1]
    return type(step) is int and (axis, step) == (len(tensor.value.shape) - 1, 1)


def _as_fold(node: Contraction, shared: Tensor, other: Tensor, unrolled: list[int]) -> Loop:
    """With a state for each position along the unrolled axes, along which the shared factor repeats."""
    places = [dict(zip(unrolled, at, strict=True)) for at in np.ndindex(*(node.shape[axis] for axis in unrolled))]

    def at(tensor: Tensor, place: dict[int, int]) -> Tensor:
        kept, origin = [k for k in range(tensor.ndim) if k not in place], [place.get(k, 0) for k in range(tensor.ndim)]
        return tensor.view([tensor.shape[k] for k in kept], [(k, 1) for k in kept], origin)

    targets = tuple(at(node.targets[0], place) for place in places)
    return Loop(
        shape=targets[0].shape,
        depth=node.depth,
        operands=(at(shared, places[0]), *(at(other, place) for place in places)),
        initial=(0.0,) * len(places),
        steps=tuple(fma(load(1 + k), load(0), state(k)) for k in range(len(places))),
        results=tuple(0.0 + state(k) for k in range(len(places))),  # as a contraction adds its chains to zero
        targets=targets,
        inner=targets[0].ndim - 1,
        serial=node.serial,
    )
