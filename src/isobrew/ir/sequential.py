"""A loop whose length depends on data, for greedy algorithms. It is slow: each position takes its steps one by one."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from . import primitives
from .nodes import While
from .scalar import Scalar, constant, node, select, state
from .tensor import Tensor, Value
from .types import KINDS, Kind

Reader = Callable[[Scalar], Scalar]
FIRST_STATE = 3  # after a While's index, increment and condition


class Step(NamedTuple):
    goes_on: Scalar  # if false, the loop has ended, and the rest has no effect
    entry: Scalar  # of the row; one out of range writes nothing
    increment: Scalar
    states: Sequence[Scalar]


def repeat_while(
    step: Callable[..., Step], kinds: Sequence[Kind], length: int, tables: Sequence[Tensor], *tensors: Tensor
) -> Tensor:
    """A row of `length` floats for each position of the tensors, built up from zeros by repeating a step.

    It is called as `step(read_row, *read_tables, *states, *elements)`. The states have those kinds and start at zero.
    A reader takes an index into the row, or into a table taken as flat, and gives 0 out of range.
    The caller answers for the loop's ending, whatever the data.
    """
    shape = primitives.common_shape(tensors)
    flat = [primitives.copy(primitives.reshape(table, (table.size,))) for table in tables]
    loop = While(shape=shape, operands=(), results=(), axis=len(shape))
    rows = Value((*shape, length), loop).whole()
    loop.targets = (rows.arranged(shape, range(len(shape))),)
    starts = (table.arranged(shape, [None] * len(shape)) for table in flat)
    loop.operands = (*(tensor.broadcast(shape) for tensor in tensors), *starts, *loop.targets)
    loop.lookups = dict.fromkeys(range(len(tensors), len(loop.operands) - 1), 0) | {len(loop.operands) - 1: loop.axis}
    *readers, read_row = (
        functools.partial(node, "lookup", KINDS[loop.operands[i].dtype], detail=i) for i in loop.lookups
    )
    states = [state(i, kind) for i, kind in enumerate(kinds, FIRST_STATE)]
    goes_on, index, increment, after = step(read_row, *readers, *states, *primitives.loads(tensors))
    # Positions that share a vector step together, so one that has ended must stand still.
    kept = (select(goes_on, new, old) for new, old in zip(after, states, strict=True))
    loop.steps = (select(goes_on, index, -1), constant(increment), goes_on, *kept)
    return rows
