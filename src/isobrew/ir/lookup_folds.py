"""A fold that reads an array at places which its states decide, as a binary search does."""

from collections.abc import Sequence

from . import primitives
from .nodes import Loop
from .primitives import ScalarFunctions
from .scalar import Scalar, node, state, wrapped
from .tensor import Tensor
from .types import KINDS, DType


def fold_with_lookups(
    step: ScalarFunctions, initial: Sequence[float], source: Tensor, axis: int, *tensors: Tensor, dtype: DType
) -> list[Tensor]:
    """Runs `states = step(read, *states, *elements)` over the tensors' last axis, which the source lacks.

    `read(i)` is the source's entry i along the axis, or 0 if there is none. Its other axes broadcast with the tensors'.
    """
    source, operands = source if source.is_whole else primitives.copy(source), list(tensors)
    line = source.part(axis, 0, 1)

    def read(index: Scalar) -> Scalar:
        operands.append(line.arranged((*line.shape, 1), [*range(line.ndim), None]))
        return node("lookup", KINDS[source.dtype], index, detail=len(operands) - 1)

    states = tuple(state(i, KINDS[dtype]) for i in range(len(initial)))
    steps = tuple(wrapped(result, dtype) for result in step(read, *states, *primitives.loads(tensors)))
    spanned = primitives.common_shape(operands)
    loop = Loop(
        shape=spanned[:-1],
        depth=spanned[-1:],
        operands=tuple(operand.broadcast(spanned) for operand in operands),
        initial=tuple(initial),
        steps=steps,
        results=states,
        lookups=dict.fromkeys(range(len(tensors), len(operands)), axis),
    )
    return primitives.produce(loop, spanned[:-1], len(states), dtype)
