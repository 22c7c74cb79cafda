"""Chooses each value's layout, and adds the copies that reshapes and contractions then need.

A value is dense and row-major except that one axis is moved innermost: for images, usually the channels.
"""

import dataclasses
import operator
from collections import Counter
from collections.abc import Callable

from isobrew.ir import primitives
from isobrew.ir.extent import hint, hints, is_symbolic, never_broadcast, stays_equal, stays_multiple
from isobrew.ir.nodes import Assembly, Blocks, Contraction, Loop, Reshape, values_read, values_written
from isobrew.ir.scalar import Scalar, bits, rewrite, state
from isobrew.ir.tensor import BROADCAST, INTEGERS, Node, Shape, Tensor, Value, row_major_strides
from isobrew.ir.types import INT16

from .block_nodes import BlockProduct
from .program import Program, same_strides
from .thin_products import reads_plain_rows

PanelWidth = Callable[[int], int]  # how many of a right factor's columns a device wants side by side


def dense_strides(shape: Shape, inner: int | None) -> Shape:
    if inner is None:
        return row_major_strides(shape)
    outer = [stride * shape[inner] for stride in row_major_strides(shape[:inner] + shape[inner + 1 :])]
    return (*outer[:inner], 1, *outer[inner:])


def strides_through(tensor: Tensor, strides: Shape) -> Shape:
    """A tensor's strides, given its value's."""
    return tuple([strides[axis] * step if step else 0 for axis, step in tensor.axis_steps])


def offset_through(tensor: Tensor, strides: Shape) -> int:
    return sum(map(operator.mul, tensor.origin, strides))


def _sum_from_bits(node: Scalar) -> Scalar:
    """A kernel hands an integer contraction's sum to its epilogue as the bits of a float."""
    return bits(state(0)) if node.op == "state" else node


class Layouts:
    def __init__(self, nodes: list[Node], program: Program, panel_width: PanelWidth, has_cores: bool) -> None:
        """A device that `has_cores` needs its right factors in its cache, and so leaves fewer of them unpacked."""
        self._has_cores, self._products = has_cores, set[Value]()
        self.strides = {value: placed.strides for value, placed in program.inputs.items()}
        self.reshapes: dict[Value, tuple[Value, int]] = {}  # a reshape is its source's memory, from an offset on
        self.pinned: set[Value] = set()  # something relies on these strides, so they may not move into a Concat
        self.nodes: list[Node] = []
        self._panel_width, self._inputs = panel_width, program.inputs
        self._maps: dict[Value, Loop] = {}
        self._weights, self._packed_weights = set(program.parameters), dict[Tensor, Tensor]()
        self._readers = Counter(value for node in nodes for value in values_read(node))
        self._readers.update(tensor.value for tensor in (*program.outputs, *program.updates.values()))
        for node in nodes:
            if isinstance(node, Loop | Reshape) and self._weights.issuperset(values_read(node)):
                self._weights.update(values_written(node))
            if isinstance(node, Contraction) and node.left.dtype == INT16:  # neighbours are read as one word
                self.strides[node.left.value] = row_major_strides(node.left.value.shape)
        for node in nodes:
            if isinstance(node, Contraction):
                results = rewrite(node.results, _sum_from_bits) if node.is_integer else node.results
                right = node.right if self._is_read_in_place(node) else self._packed(node)
                blocks = self._with_packed_units(node, node.blocks) if node.blocks else None
                self._add(dataclasses.replace(node, right=right, results=results, blocks=blocks), len(node.shape) - 1)
                self._products.update(values_written(node))
            elif isinstance(node, Loop):
                self._products.update(values_written(node) if isinstance(node, BlockProduct) else ())
                self._add(node, self._contiguous_axis(node.shape, node.reads()) if node.inner is None else node.inner)
                if node.is_map and len(node.targets) == 1 and node.targets[0].is_whole:
                    self._maps[node.targets[0].value] = node
            elif isinstance(node, Reshape):
                self._reshape(node)
            elif isinstance(node, Assembly):
                largest = max(range(len(node.pieces)), key=lambda i: hint(node.pieces[i].size))
                piece = node.pieces[largest]
                self._add(node, self._contiguous_axis(piece.shape, [piece]), node.targets[largest])
            else:
                self._add(node, None)

    def _add(self, node: Node, axis: int | None, model: Tensor | None = None) -> None:
        """Lays out the node's values so that their targets are contiguous along one of the node's axes."""
        self.nodes.append(node)
        for target in [model] if model else node.targets:
            if target.value not in self.strides:
                inner, step = BROADCAST if axis is None else target.axis_steps[axis]
                self.strides[target.value] = dense_strides(target.value.shape, inner if step else None)

    def _contiguous_axis(self, shape: Shape, reads: list[Tensor]) -> int | None:
        votes: Counter[int] = Counter()
        for tensor in {tensor.value: tensor for tensor in reads if tensor.value is not INTEGERS}.values():
            strides = hints(strides_through(tensor, self.strides[tensor.value])[: len(shape)])
            if 1 in strides:
                votes[strides.index(1)] += hint(tensor.value.size)
        return max(votes, key=votes.__getitem__, default=None)

    def _reshape(self, node: Reshape) -> None:
        source, (value,) = node.source, values_written(node)
        strides = None if source.value is INTEGERS else strides_through(source, self.strides[source.value])
        if (
            strides is None
            or source.out_of_bounds_axes()
            or not same_strides(source.shape, strides, row_major_strides(source.shape))
        ):
            source = primitives.copy(source)
            assert isinstance(source.value.node, Loop)
            source.value.node.serial = value.serial
            self._add(source.value.node, None)
        self.pinned.add(source.value)
        self.reshapes[value] = source.value, offset_through(source, self.strides[source.value])
        self._add(dataclasses.replace(node, source=source), None)

    def _is_read_in_place(self, node: Contraction) -> bool:
        """Whether its right factor is aligned rows of a reshaped product, as the values of an attention head are."""
        source, start = self.reshapes.get(node.right.value, (None, 0))
        if self._has_cores or source not in self._products or len(node.depth) != 1:
            return False
        layout = self.strides[node.right.value]
        *outer, column, pitch = strides_through(node.right, layout)
        start += offset_through(node.right, layout)
        is_plain = stays_equal((column, self._panel_width(node.shape[-1])), (1, node.shape[-1]))
        if suits := is_plain and not is_symbolic(pitch) and pitch > 0 and stays_multiple(4, start, pitch, *outer):
            self.pinned.add(node.right.value)
        return suits

    def _with_packed_units(self, node: Contraction, blocks: Blocks) -> Blocks:
        """Those of the columns are laid out as (groups, panels, blocks, panel width)."""
        if not blocks.on_right:
            return blocks
        packed = self._panels(node, blocks.one_unit_each(), node.depth[: -blocks.axes])
        return blocks._replace(units=packed.broadcast(blocks.units.shape, 0))

    def _packed(self, node: Contraction) -> Tensor:
        """The right factor laid out as (groups, panels, depth, panel width); only its group axes are then used.

        Or the factor as it is, if it has that layout or need not.
        """
        right, groups, column = node.right, node.groups, len(node.shape) - 1
        columns = node.shape[column]
        width = self._panel_width(columns)
        strides = strides_through(right, self.strides[right.value])
        start = offset_through(right, self.strides[right.value])
        start += self._inputs[right.value].offset if right.value in self._inputs else 0
        if (self._has_cores and reads_plain_rows(node, strides, width)) or (
            stays_equal(width, columns)
            and right.value not in self.reshapes
            and same_strides(right.shape[column:], strides[column:], (1, *row_major_strides((*node.depth, width))[:-1]))
            and stays_multiple(4, start, *strides[:groups])
        ):
            self.pinned.add(right.value)
            return right
        return self._panels(node, right, node.depth)

    def _panels(self, node: Contraction, right: Tensor, depth: Shape) -> Tensor:
        groups, column = node.groups, len(node.shape) - 1
        width = self._panel_width(node.shape[column])
        shape = (*node.shape[:groups], never_broadcast(-(-node.shape[column] // width)), *depth, width)
        group_steps = [(axis, 1) for axis in range(groups)]
        depth_steps = [(axis, 1) for axis in range(column + 1, right.ndim)]
        source = right.view(shape, [*group_steps, (column, width), *depth_steps, (column, 1)])
        steps = (step for _, step in source.axis_steps)
        if right.value in self._weights and not is_symbolic(*shape, *source.origin, *steps):
            if source not in self._packed_weights:  # every time step of a recurrent layer has the same ones
                self._packed_weights[source] = self._copied(source, node)
            packed = self._packed_weights[source]
        else:
            packed = self._copied(source, node)
        return packed.view(right.shape, group_steps + [BROADCAST] * (right.ndim - groups))

    def _copied(self, source: Tensor, node: Contraction) -> Tensor:
        shape = source.shape
        if self._readers[source.value] == 1 and (maker := self._maps.get(source.value)):
            operands = tuple(operand.through(source) for operand in maker.operands)
            pack = Loop(shape=shape, operands=operands, results=maker.results, serial=node.serial)
        else:
            pack = Loop(shape=shape, operands=(source,), results=(*primitives.loads([source]),), serial=node.serial)
        (packed,) = primitives.produce(pack, shape, 1, source.dtype)
        self._add(pack, None)
        self.pinned.add(packed.value)
        return packed
