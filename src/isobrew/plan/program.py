"""What the planner is given, and how it refers to memory."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from isobrew.ir.extent import stays_equal
from isobrew.ir.nodes import Loop, nodes_behind
from isobrew.ir.scalar import ordered
from isobrew.ir.size_trace import SizeTrace
from isobrew.ir.tensor import Shape, Tensor, Value, row_major_strides
from isobrew.ir.types import FLOAT32, DType


def same_strides(shape: Shape, a: Shape, b: Shape) -> bool:
    return all(extent == 1 or stays_equal(x, y) for extent, x, y in zip(shape, a, b, strict=True))


class Placed(NamedTuple):
    """An array in a device's buffer. Offsets and strides count elements."""

    buffer: Hashable
    offset: int
    shape: Shape
    strides: Shape
    dtype: DType = FLOAT32

    @property
    def is_row_major(self) -> bool:
        return same_strides(self.shape, self.strides, row_major_strides(self.shape))


class LateBuffer(NamedTuple):
    """Stands for a buffer that may be another one at each size."""

    key: Hashable


@dataclass
class Program:
    inputs: dict[Value, Placed]
    outputs: Sequence[Tensor] = ()  # kept in memory of the program's own, in layouts that the planner picks
    updates: dict[Value, Tensor] = field(default_factory=dict)  # inputs to overwrite
    parameters: set[Value] = field(default_factory=set)  # inputs that are there before any data is
    parameters_are_constant: bool = False  # then what depends on them alone is computed only when they change
    fuse: bool = True
    sizes: SizeTrace | None = None  # if extents are symbolic. Inputs may then lie in a `LateBuffer`.
    destinations: dict[int, Hashable] = field(default_factory=dict)  # buffers that outputs may take, by position


def uses_doubles(program: Program) -> bool:
    nodes = nodes_behind([*program.outputs, *program.updates.values()], program.inputs)
    roots = (root for node in nodes if isinstance(node, Loop) for root in (*node.results, *node.steps))
    return any(scalar.kind == "double" for scalar in ordered(roots))
