"""A map that reads an array at places which it works out from data: several gathers and their use, in one kernel."""

from . import primitives
from .nodes import Loop
from .primitives import ScalarFunctions
from .scalar import Scalar, node, wrapped
from .tensor import Tensor
from .types import KINDS


def map_with_lookups(
    function: ScalarFunctions, source: Tensor, axis: int, *tensors: Tensor, inner: int
) -> list[Tensor]:
    """Maps `function(read, *elements)`. `read(i)` is the source's entry i along the axis, or 0 if there is none.

    The source's other axes broadcast with the tensors.
    """
    source, operands = source if source.is_whole else primitives.copy(source), list(tensors)

    def read(index: Scalar) -> Scalar:
        # An operand for each read: the planner counts operands to choose the axis that vectors run along.
        operands.append(source.part(axis, 0, 1))
        return node("lookup", KINDS[source.dtype], index, detail=len(operands) - 1)

    results = tuple(wrapped(result, source.dtype) for result in function(read, *primitives.loads(tensors)))
    shape, lookups = primitives.common_shape(operands), dict.fromkeys(range(len(tensors), len(operands)), axis)
    spanning = tuple(operand.broadcast(shape) for operand in operands)
    loop = Loop(shape=shape, operands=spanning, results=results, lookups=lookups, inner=inner)
    return primitives.produce(loop, shape, len(results), source.dtype)
