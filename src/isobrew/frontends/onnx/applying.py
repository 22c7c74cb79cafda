"""Calls an operator's rule."""

from isobrew.ir.tensor import Tensor

from .operator import OPERATORS, NodeCall


def apply_rule(call: NodeCall) -> list[Tensor]:
    """The node's outputs, each of the type that the model gives it."""
    found = OPERATORS[call.node.type].rule(call)
    return [found] if isinstance(found, Tensor) else list(found)
