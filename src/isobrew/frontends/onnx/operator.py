"""What an operator's rule is given, and the table of rules."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np

from isobrew.errors import require
from isobrew.frontends.traits import PowerFormula, Sign, Statistics, Traits
from isobrew.ir import primitives
from isobrew.ir.arithmetic import Arithmetic
from isobrew.ir.scalar import convert, select
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import Array
from isobrew.nn.shapes import axis_of

from .file import Type


@dataclass(eq=False)
class OnnxNode:
    """A node that its schema has passed. An input or output that is left out has the empty name."""

    name: str
    type: str
    version: int  # the opset in which the operator last changed
    where: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: dict[str, Any]  # with the schema's defaults
    static_inputs: dict[str, str]  # the tensor given for each of the operator's static inputs that is no attribute here
    operands: Sequence[str]  # the inputs, with the static ones left out
    result_type: Type
    later_types: Sequence[Type] = ()  # of the outputs after the first


class NodeCall:
    """A node with inputs of certain shapes."""

    def __init__(
        self,
        node: OnnxNode,
        arithmetic: Arithmetic,
        tensors: Mapping[str, Tensor],
        known: Mapping[str, Array],
        check_indices: Callable[[str, Tensor, int], None],
    ) -> None:
        """`check_indices` takes an operand's name, its indices counted from the start, and their limit."""
        self.node, self.arithmetic, self._known, self._check_indices = node, arithmetic, known, check_indices
        self._tensors = [tensors[name] if name else None for name in node.operands]

    @property
    def tensors(self) -> list[Tensor]:
        """The operands that are given."""
        return [tensor for tensor in self._tensors if tensor]

    def inside(self, node: OnnxNode, tensors: Mapping[str, Tensor]) -> "NodeCall":
        """The call of another node, such as one in this node's branches."""
        return NodeCall(node, self.arithmetic, tensors, self._known, self._check_indices)

    def optional(self, position: int) -> Tensor | None:
        return self._tensors[position] if position < len(self._tensors) else None

    def is_known(self, position: int) -> bool:
        """Whether an operand follows from constants and shapes."""
        return self.node.operands[position] in self._known

    def known(self, position: int) -> Array | None:
        """Its value if so. Asking may fix a dynamic axis that it follows from, for this trace."""
        return self._known.get(self.node.operands[position])

    def __getitem__(self, name: str) -> Any:
        """An attribute or a static input, or None. Many static inputs were attributes in earlier opsets."""
        return (
            self._known[self.node.static_inputs[name]]
            if name in self.node.static_inputs
            else self.node.attributes.get(name)
        )

    def ints(self, name: str, default: Sequence[int] = ()) -> Shape:
        return tuple(default if self[name] is None else np.ravel(self[name]).tolist())

    def number(self, name: str, default: float = 0) -> Any:
        values = np.ravel(default if self[name] is None else self[name])
        require(values.size == 1, f"{name} must be one number, but has {values.size}")
        return values.item()

    def axes(self, shape: Shape, default: Sequence[int] = ()) -> Shape:
        axes = tuple(axis_of(shape, axis) for axis in self.ints("axes", default))
        require(len(set(axes)) == len(axes), f"axes {self.ints('axes')} name an axis twice")
        return axes

    def indices(self, position: int, extent: int) -> Tensor:
        """An operand in which negative numbers counted from the end. One out of range fails, now or in the pass."""
        end = primitives.integers((), (), extent)
        given = self.tensors[position]
        indices = primitives.map(
            lambda i, end: select(i < 0, i + convert(end, i.kind), i), given, end, dtype=given.dtype
        )
        self._check_indices(self.node.operands[position], indices, extent)
        return indices

    def require_below(self, position: int, limit: int) -> None:
        """An element of the operand that is negative or not below the limit fails, now or in the pass."""
        given = self.optional(position)
        assert given
        self._check_indices(self.node.operands[position], given, limit)
        if not given.is_symbolic and (known := self.known(position)) is not None:
            require(all(n >= 0 for n in known.flat), f'"{self.node.operands[position]}" holds a negative number')


Rule = Callable[[NodeCall], Tensor | Sequence[Tensor]]
FloatsOnly = Callable[[Mapping[str, Any]], str | bool]  # names the attribute's value, if any, that integers cannot take
Constants = Callable[[int], Array | None]  # an operand's value by its position, if it is a constant


class Properties(TypedDict, total=False):
    """What an operator states about itself. `Traits` says what each means."""

    is_pointwise: bool
    sign: Sign
    averages_windows: bool
    is_random: bool  # with the same numbers in each call, which a loop's iterations must not have
    dequantizes: bool  # `quantized_graphs.py` reads this and the next
    takes_4_bits: bool
    right_factor: int  # the position of that operand of its product, if it is not the second
    flops: Callable[[Sequence[Shape], Shape], int]  # from the shapes of the operands and of the result
    power: Callable[[Constants], PowerFormula | None]
    statistics: Callable[[OnnxNode, Constants], Statistics | None]


class Operator(NamedTuple):
    rule: Rule
    attributes: Mapping[str, Container[Any] | None]  # those that the rule understands, and their values if not all
    static_inputs: Sequence[str]  # by the schema's names: their values must be known when the graph is traced
    outputs: int
    reads_only_shapes: bool
    moves_data: bool  # then the rule gets float16 as it is, and not widened
    floats_only: FloatsOnly | None
    properties: Properties


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str,
    attributes: str = "",
    *,
    choices: Mapping[str, Container[Any]] | None = None,
    static: str = "",
    outputs: int = 1,
    reads_only_shapes: bool = False,
    moves_data: bool = False,
    floats_only: FloatsOnly | None = None,
    **properties: Unpack[Properties],
) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        understood = dict.fromkeys(f"{attributes} {static}".split()) | dict(choices or {})
        OPERATORS[name] = Operator(
            rule, understood, static.split(), outputs, reads_only_shapes, moves_data, floats_only, properties
        )
        return rule

    return add


class NodeTraits(Traits):
    """`parameters` are the constant operands, in the order of their names. `inputs` are the others, each once."""

    def __init__(self, node: OnnxNode, constants: Sequence[str]) -> None:
        self._node, self._constants, self._stated = node, constants, OPERATORS[node.type].properties

    def _by_position(self, parameters: Sequence[Array]) -> Constants:
        def constant(position: int) -> Array | None:
            name = self._node.operands[position]
            return parameters[self._constants.index(name)] if name in self._constants else None

        return constant

    @property
    def is_pointwise(self) -> bool:
        return self._stated.get("is_pointwise", False)

    @property
    def sign(self) -> Sign:
        return self._stated.get("sign", "any")

    @property
    def averages_windows(self) -> bool:
        return self._stated.get("averages_windows", False)

    def flops(self, inputs: Sequence[Shape], parameters: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        if "flops" not in self._stated:
            return 0
        data = dict.fromkeys(name for name in self._node.operands if name and name not in self._constants)
        shapes = dict(zip(data, inputs, strict=False)) | dict(zip(self._constants, parameters, strict=True))
        return self._stated["flops"]([shapes.get(name, ()) for name in self._node.operands], outputs[0])

    def may_be_negative(self, reads_signed: bool, parameters: Sequence[Array]) -> bool:
        if power := self.power(parameters):
            return power.may_be_negative(reads_signed)
        has_negative_constant = self.sign == "kept" and any((array < 0).any() for array in parameters)
        return super().may_be_negative(reads_signed or has_negative_constant, parameters)

    def power(self, parameters: Sequence[Array]) -> PowerFormula | None:
        find = self._stated.get("power")
        return find(self._by_position(parameters)) if find else None

    def statistics(self, parameters: Sequence[Array]) -> Statistics | None:
        find = self._stated.get("statistics")
        return find(self._node, self._by_position(parameters)) if find else None
