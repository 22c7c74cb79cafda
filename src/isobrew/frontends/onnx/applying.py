"""Calls an operator's rule. An operator on float16 is the float32 one, with each result rounded once."""

import dataclasses

from isobrew.ir.casts import converted
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import FLOAT16, FLOAT32, DType

from .operator import OPERATORS, NodeCall


def _widened(dtype: DType) -> DType:
    return FLOAT32 if dtype == FLOAT16 else dtype


def apply_rule(call: NodeCall) -> list[Tensor]:
    """The node's outputs, each of the type that the model gives it."""
    node, operator = call.node, OPERATORS[call.node.type]
    if not (operator.moves_data or operator.reads_only_shapes):
        given = dict(zip(filter(None, node.operands), call.tensors, strict=True))
        tensors = {name: converted(tensor, _widened(tensor.dtype)) for name, tensor in given.items()}
        call = call.inside(dataclasses.replace(node, result_type=_widened(node.result_type)), tensors)
    found = operator.rule(call)
    results = [found] if isinstance(found, Tensor) else found
    return [converted(y, dtype) for y, dtype in zip(results, (node.result_type, *node.later_types), strict=True)]
