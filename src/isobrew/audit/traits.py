"""What a step's layer or node says about itself, given its shapes and weights."""

import math
from collections.abc import Sequence
from typing import Any

from isobrew.frontends.graph import Step
from isobrew.frontends.traits import PowerFormula, Statistics
from isobrew.ir.nodes import Contraction, nodes_behind
from isobrew.ir.types import Array


class _Parameters(Sequence[Array]):
    """Read only when asked for, since reading a weight may run its filler or copy it from a GPU."""

    def __init__(self, step: Step) -> None:
        self._variables = step.parameters

    def __len__(self) -> int:
        return len(self._variables)

    def __getitem__(self, index: Any) -> Any:
        variable = self._variables[index]
        return variable.storage.peek(variable.shape)


def power(step: Step) -> PowerFormula | None:
    return step.traits.power(_Parameters(step))


def statistics(step: Step) -> Statistics | None:
    return step.traits.statistics(_Parameters(step))


def may_be_negative(step: Step, reads_signed: bool) -> bool:
    return step.traits.may_be_negative(reads_signed, _Parameters(step))


def flops(step: Step) -> int:
    shapes = ([each.shape for each in variables] for variables in (step.inputs, step.parameters, step.outputs))
    return step.traits.flops(*shapes)


def rounded_share(step: Step) -> float | None:
    """How much of its products has factors that are rounded to blocks, as read off its trace. None if it has bodies."""
    if (tensors := step.trace_alone(lambda variable: variable.shape)) is None:
        return None
    products = {node: math.prod(node.left.shape) for node in nodes_behind(tensors) if isinstance(node, Contraction)}
    return sum(count for node, count in products.items() if node.blocks) / max(sum(products.values()), 1)
