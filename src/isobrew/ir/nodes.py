"""What a traced program is made of. Every primitive lowers to these, and they fix the order of all arithmetic."""

import math
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from numpy.typing import ArrayLike

from isobrew.limits import MAX_STEPS, within

from .scalar import Scalar, leaves
from .tensor import SERIAL_NUMBERS, Node, Shape, Tensor, Value
from .types import Array

CHAIN = 256  # products in one fma chain of a contraction


@dataclass(eq=False, kw_only=True)
class Loop(Node):
    """For each position in `shape`, independently: fold over `depth` in row-major order, then store.

    An operand spans `shape`, followed by `depth` if the fold reads it. A store that points outside its value
    is dropped. With no `depth` this is an elementwise map.
    """

    shape: Shape
    operands: tuple[Tensor, ...]
    targets: tuple[Tensor, ...] = ()
    results: tuple[Scalar, ...]  # one for each target
    depth: Shape = ()
    initial: tuple[float, ...] = ()  # one for each state
    steps: tuple[Scalar, ...] = ()
    lookups: dict[int, int] = field(default_factory=dict)  # operand -> the axis of its value that data indexes
    inner: int | None = None  # the axis that readers would like contiguous; it changes no result
    whole: "Loop | None" = None  # for the last fold of a tree: one node that gives the same values as all its folds
    serial: int = field(default_factory=lambda: next(SERIAL_NUMBERS))  # when it was traced, to find its layer

    def __post_init__(self) -> None:
        within(math.prod(self.shape) * math.prod(self.depth), MAX_STEPS, "the number of terms to compute")

    @property
    def is_map(self) -> bool:
        return type(self) is Loop and not self.steps and not self.lookups

    def live_states(self) -> tuple[int, ...]:
        if not self.steps:
            return ()
        states = leaves(self.results)[1]
        while more := set(leaves(tuple(self.steps[i] for i in states))[1]) - set(states):
            states = tuple(sorted({*states, *more}))
        return states

    def live_operands(self) -> tuple[int, ...]:
        steps = tuple(self.steps[i] for i in self.live_states())
        return leaves(self.results + steps)[0]

    def reads(self) -> list[Tensor]:
        return [self.operands[i] for i in self.live_operands()]


class Blocks(NamedTuple):
    """Cuts a contraction's sum into blocks. Its factors are whole numbers, and no sum within a block reaches 2^24."""

    units: Tensor  # spans what the factors span, and repeats within a block
    axes: int  # how many of the last axes of `depth` a block spans
    on_right: bool = False  # whether the units repeat along the rows, as the right factor does, or along the columns

    def one_unit_each(self) -> Tensor:
        """The units without the axes within a block."""
        units = self.units
        for _ in range(self.axes):
            units = units.at(units.ndim - 1, 0)
        return units


@dataclass(eq=False, kw_only=True)
class Contraction(Loop):
    """A Loop whose one state is the sum over `depth` of left * right: a batch of matrix products.

    The products form fma chains of CHAIN, each starting from zero, and the chains are added in order to zero.
    `shape` is `groups` axes, then rows, then one axis of columns. `left` is broadcast along the columns, and
    `right` along the rows.

    With an int32 on the right, each factor is a word of four bytes, unsigned on the left and signed on the right.
    A word's four products are all added, and the sum is an int32 that wraps around, so it has no order.

    With `blocks`, the factors are float16 and read as zero outside their values. Each block's sum is exact, and
    one chain from zero takes the blocks in order: total = fma(sum, unit, total).
    """

    left: Tensor
    right: Tensor
    groups: int
    blocks: Blocks | None = None

    @property
    def is_integer(self) -> bool:
        return self.right.dtype.kind == "i" and not self.blocks

    @property
    def factors(self) -> list[Tensor]:
        return [self.left, self.right, *([self.blocks.units] if self.blocks else [])]

    def with_factors(self, change: Callable[[Tensor], Tensor]) -> "Contraction":
        blocks = self.blocks._replace(units=change(self.blocks.units)) if self.blocks else None
        return replace(self, left=change(self.left), right=change(self.right), blocks=blocks)

    def reads(self) -> list[Tensor]:
        return [*self.factors, *super().reads()]


@dataclass(eq=False, kw_only=True)
class Scatter(Loop):
    """A Loop that zeroes its target's value along `axis`, then at each step adds `steps[1]` at index `steps[0]`."""

    axis: int

    def live_states(self) -> tuple[int, ...]:
        return (0, 1)


@dataclass(eq=False, kw_only=True)
class While(Scatter):
    """A Scatter that steps for as long as `steps[2]` holds. The later steps are states, which start at zero.

    It may look up what it has written so far: its last operand is its own target.
    """

    def live_states(self) -> tuple[int, ...]:
        return tuple(range(len(self.steps)))

    def reads(self) -> list[Tensor]:
        return [tensor for tensor in super().reads() if tensor.value is not self.targets[0].value]


@dataclass(eq=False)
class Reshape(Node):
    """The same elements, in row-major order, under another shape."""

    source: Tensor
    targets: tuple[Tensor, ...] = ()

    def reads(self) -> list[Tensor]:
        return [self.source]


@dataclass(eq=False)
class Assembly(Node):
    """One value made of pieces that do not overlap, with zeros wherever there is none."""

    pieces: tuple[Tensor, ...]
    targets: tuple[Tensor, ...] = ()  # where each piece goes

    def reads(self) -> list[Tensor]:
        return list(self.pieces)


@dataclass(eq=False)
class Literal(Node):
    """Numbers worked out on the host while tracing."""

    array: Array
    targets: tuple[Tensor, ...] = ()


@dataclass(eq=False)
class LateLiteral(Node):
    """Numbers that the host works out anew, as `function(*sizes)`, whenever those symbolic sizes change."""

    function: Callable[..., ArrayLike]
    sizes: Shape
    targets: tuple[Tensor, ...] = ()

    @property
    def is_symbolic(self) -> bool:
        return True


def nodes_behind(tensors: Iterable[Tensor], given: Container[Value] = ()) -> list[Node]:
    """The nodes that compute the tensors from the given values, in the order they were traced."""
    found: set[Node] = set()
    waiting = [tensor.value for tensor in tensors]
    while waiting:
        node = (value := waiting.pop()).node
        if node is not None and node not in found and value not in given:
            found.add(node)
            waiting += [tensor.value for tensor in node.reads()]
    return sorted(found, key=lambda node: node.targets[0].value.serial)


def values_read(node: Node) -> tuple[Value, ...]:
    return node._values_read


def values_written(node: Node) -> tuple[Value, ...]:
    return tuple({tensor.value: None for tensor in node.targets})
