"""Operators that run on the host: those whose shapes depend on data, and those of sequences and control flow."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Protocol

from isobrew.errors import ModelError, require
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array

from .iterations import Iterations
from .operator import NodeCall, OnnxNode, operator

HostValue = Array | list[Array] | None  # a tensor, a sequence, or an optional that holds nothing


class Subgraph(Protocol):
    iterations: Iterations

    def __call__(self, *arguments: HostValue) -> list[HostValue]: ...

    def sources(self, position: int) -> set[int]:
        """The positions of the arguments that this output follows from."""

    def empty_output(self, position: int, arguments: Sequence[Shape | None]) -> Array:
        """No results of that output, stacked, for a body that never runs with arguments of these shapes."""


class HostNodeCall:
    """A node with its inputs' values, which a rule must not change. An input that is left out is None."""

    def __init__(self, node: OnnxNode, values: Sequence[HostValue], bodies: Mapping[str, Subgraph] = {}) -> None:
        self.node, self.bodies = node, bodies
        self.values: Sequence[Any] = values
        self.varying: dict[int, int] = {}  # for an output whose extent along an axis follows from data, that axis

    def __getitem__(self, name: str) -> Any:
        return self.node.attributes.get(name)

    def optional(self, position: int) -> Any:
        return self.values[position] if position < len(self.values) else None

    def number(self, position: int, name: str, default: Any = None) -> Any:
        return default if (given := self.optional(position)) is None else one_number(given, name)


def one_number(array: Any, name: str) -> Any:
    require(array.size == 1, f"{name} must be one number, but has {array.size}")
    return array.item()


HostRule = Callable[[HostNodeCall], Sequence[HostValue]]
HOST_RULES: dict[str, HostRule] = {}


def _untraceable(call: NodeCall) -> Any:
    raise ModelError(f"{call.node.type} runs on the host")


def host_operator(
    name: str, attributes: str = "", *, choices: Mapping[str, Container[Any]] | None = None, outputs: int = 1
) -> Callable[[HostRule], HostRule]:
    """The rule gives a value for each of the operator's outputs, also for those that the node leaves out."""

    def add(rule: HostRule) -> HostRule:
        operator(name, attributes, choices=choices, outputs=outputs)(_untraceable)
        HOST_RULES[name] = rule
        return rule

    return add
