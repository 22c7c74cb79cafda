"""Derived gradients: arrays that remember how they were made, and the way back through them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from isobrew.ir import primitives
from isobrew.ir.scalar import Operand, Scalar, constant, load
from isobrew.ir.tensor import SERIAL_NUMBERS, Shape, Tensor

from .derivatives import derivative
from .expressions import Expression, combined, substituted

Pullback = Callable[[Expression], Expression]  # from the gradient of a result to that of one operand


class Taped:
    """An array, and for each array that it was made from, the way back to that one's gradient."""

    def __init__(self, value: Expression | Tensor, *links: tuple[Taped, Pullback]) -> None:
        self.value = value if isinstance(value, Expression) else Expression.of(value)
        self.links, self.serial = links, next(SERIAL_NUMBERS)
        self.formula: Scalar | None = None  # if it is a map: its body, whose operands are the linked arrays

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def tensor(self) -> Tensor:
        return self.value.tensor


def mapped(function: Callable[..., Operand], *arguments: Taped) -> Taped:
    """A run of maps is one formula and is differentiated whole, so that `select` keeps a NaN out of the gradient."""

    def leaves_of(x: Taped) -> list[Taped]:
        return [leaf for leaf, _ in x.links] if x.formula is not None else [x]

    leaves = list(dict.fromkeys(leaf for x in arguments for leaf in leaves_of(x)))
    loads = {leaf: load(k) for k, leaf in enumerate(leaves)}
    bodies = (
        loads[x] if x.formula is None else substituted(x.formula, [*map(loads.__getitem__, leaves_of(x))])
        for x in arguments
    )
    formula, values = constant(function(*bodies)), [leaf.value for leaf in leaves]

    def back(leaf: Taped, dy: Expression) -> Expression:
        slope = derivative(formula, loads[leaf])
        return combined(lambda dy, *xs: dy * substituted(slope, xs), dy, *values).summed_to(leaf.shape)

    links = ((leaf, functools.partial(back, leaf)) for leaf in leaves)
    result = Taped(combined(lambda *xs: substituted(formula, xs), *values), *links)
    result.formula = formula
    return result


def gradients(outputs: Sequence[Taped], diffs: Sequence[Tensor], inputs: Sequence[Taped]) -> list[Tensor]:
    """The gradient of sum(output * diff) for each input. Its terms are added from the last use to the first."""
    found: dict[Taped, Expression] = {}

    def add(x: Taped, term: Expression) -> None:
        found[x] = combined(Scalar.__add__, found[x], term) if x in found else term

    for y, dy in zip(outputs, diffs, strict=True):
        add(y, Expression.of(dy))
    while waiting := [x for x in found if x.links]:
        latest = max(waiting, key=lambda x: x.serial)
        gradient = found.pop(latest)
        for operand, back in latest.links:
            add(operand, back(gradient))
    return [found[x].tensor if x in found else primitives.full(x.shape, 0.0) for x in inputs]
