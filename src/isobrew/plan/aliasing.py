"""Decides whose memory each value lives in, so that most pieces and updates are written in place, not copied."""

from typing import NamedTuple

from isobrew.ir.extent import stays_equal
from isobrew.ir.nodes import Assembly, Literal, Loop, Scatter, values_read, values_written
from isobrew.ir.primitives import loads
from isobrew.ir.scalar import constant
from isobrew.ir.scan import Scan
from isobrew.ir.tensor import Node, Shape, Tensor, Value
from isobrew.ir.types import KINDS

from .layout import Layouts, offset_through, strides_through
from .program import Program
from .scans import ScanEnd


class Alias(NamedTuple):
    """Where a value lies within another's memory, or within its own."""

    root: Value  # the value that owns the memory
    offset: int
    strides: Shape


def _copy(source: Tensor, target: Tensor) -> Loop:
    return Loop(
        shape=target.shape,
        operands=(source,),
        targets=(target,),
        results=(*loads([source]),),
        serial=source.value.serial,
    )


def _covers(tensor: Tensor) -> bool:
    """Whether a tensor is all of its value, at most transposed or with other axes of extent 1."""
    axes = [axis for axis, step in tensor.axis_steps if step == 1]
    shape = [extent for extent in tensor.shape if extent != 1]
    fits = stays_equal([tensor.value.shape[axis] for axis in axes], shape) and len(set(axes)) == len(axes)
    return fits and stays_equal((tensor.size, *tensor.origin), (tensor.value.size, *[0] * len(tensor.origin)))


class Aliasing:
    """Turns the nodes into `loops` alone, and finds the `Alias` of any value."""

    def __init__(self, nodes: list[Node], layouts: Layouts, program: Program, constants: set[Value]) -> None:
        self._layouts, self._constants, self._nodes = layouts, constants, nodes
        self._position = {value: i for i, node in enumerate(nodes) for value in values_written(node)}
        self._embedded: dict[Value, tuple[Tensor, Tensor]] = {}  # value -> (a view of it, where that lies)
        self._found: dict[Value, Alias] = {}
        self._moving: dict[Value, Tensor] = {}  # at a scan's step t, the value lies at the tensor's entry t
        self.scans: dict[Loop, Scan] = {}  # for the loops of their bodies
        self.literals = {node.targets[0].value: node.array for node in nodes if isinstance(node, Literal)}
        slots: list[list[Loop]] = [[node] if isinstance(node, Loop) else [] for node in nodes]
        for position, node in enumerate(nodes):
            if isinstance(node, Assembly):
                self._assemble(node, position, slots)
        for position, node in enumerate(nodes):
            if isinstance(node, ScanEnd):
                self._scan(node.start.scan, nodes.index(node.start), position, slots)
        self.loops = [loop for slot in slots for loop in slot]
        self._update(program)

    def _embed(self, tensor: Tensor, target: Tensor) -> bool:
        """Has the tensor computed straight into the target's memory, if it can be."""
        value = tensor.value
        computed = value in self._position and isinstance(self._nodes[self._position[value]], Loop | Assembly)
        if not computed or value in self._embedded or value in self._layouts.pinned or not _covers(tensor):
            return False
        if (value in self._constants) != (target.value in self._constants):
            return False
        self._embedded[value] = tensor, target
        return True

    def _assemble(self, node: Assembly, position: int, slots: list[list[Loop]]) -> None:
        (whole,) = values_written(node)
        has_gaps, first = not stays_equal(sum(piece.size for piece in node.pieces), whole.size), position
        for piece, target in zip(node.pieces, node.targets, strict=True):
            made_at = self._position.get(piece.value, position)
            # Gaps are zeroed by clearing the whole value before its first piece is written. A piece that is itself
            # an assembly has writes earlier than its own position, so it is copied instead.
            if (not has_gaps or isinstance(self._nodes[made_at], Loop)) and self._embed(piece, target):
                first = min(first, made_at)
            else:
                slots[position].append(_copy(piece, target))
        if has_gaps:
            zeros = Loop(
                shape=whole.shape,
                operands=(),
                targets=(whole.whole(),),
                results=(constant(0, KINDS[whole.dtype]),),
                serial=whole.serial,
            )
            slots[first].insert(0, zeros)

    def _scan(self, scan: Scan, start: int, end: int, slots: list[list[Loop]]) -> None:
        """The body reads its sequences, and reads and writes its histories, where they lie."""
        sources = [*scan.targets, *scan.sequences]
        for value, source in zip(scan.states + scan.elements, sources, strict=True):
            if value in self._layouts.pinned:
                slots[start + 1].insert(0, _copy(self._entry(source), value.whole()))
            else:
                self._embedded[value] = value.whole(), self._entry(source)
        for initial, result, history in zip(scan.initial, scan.results, scan.targets, strict=True):
            if not self._embed(initial, history.at(0, 0)):
                slots[start].append(_copy(initial, history.at(0, 0)))
            made_at, entry = self._position.get(result.value, start), self._entry(history.part(0, 1, scan.count))
            # An assembly is copied, since it may hold pieces that are written before the first step alone.
            if not (made_at > start and isinstance(self._nodes[made_at], Loop) and self._embed(result, entry)):
                slots[end].append(_copy(result, entry))
        self.scans |= {loop: scan for slot in slots[start + 1 : end + 1] for loop in slot}

    def _entry(self, sequence: Tensor) -> Tensor:
        """Stands for the sequence's entry at each step."""
        entry = Value(sequence.shape[1:], dtype=sequence.dtype)
        self._embedded[entry], self._moving[entry] = (entry.whole(), sequence.at(0, 0)), sequence
        return entry.whole()

    def step_stride(self, value: Value) -> int:
        """How far a value moves from one step of its scan to the next."""
        while value not in self._moving:
            if not (parent := self._parent(value)):
                return 0
            value = parent
        sequence = self._moving[value]
        return strides_through(sequence, self[sequence.value].strides)[0]

    def _update(self, program: Program) -> None:
        """A new value goes straight into its input's memory if by then nothing needs the old one."""
        readers: dict[Value, list[int]] = {}
        for position, node in enumerate(self._nodes):
            for value in values_read(node):
                while value in self._layouts.reshapes:
                    value = self._layouts.reshapes[value][0]
                readers.setdefault(value, []).append(position)
        for old, new in program.updates.items():
            position = self._position.get(new.value, -1)
            last_read = max(readers.get(old, [-1]))
            safe = last_read == -1 or (last_read <= position and self._overwrites_safely(position, old, new))
            if not (safe and self._embed(new, old.whole())):
                self.loops.append(_copy(new, old.whole()))

    def _overwrites_safely(self, position: int, old: Value, new: Tensor) -> bool:
        node = self._nodes[position]
        if not isinstance(node, Loop) or isinstance(node, Scatter):
            return False
        reads = [t for t in node.reads() if t.value is old or t.value in self._layouts.reshapes]
        elementwise = type(node) is Loop and not node.lookups and new.is_whole and new in node.targets
        return not reads or (elementwise and all(t == old.whole() for t in reads))

    def __getitem__(self, value: Value) -> Alias:
        chain = [value]  # a loop rather than recursion: dense nets nest their concatenations deeply
        while chain[-1] not in self._found and (parent := self._parent(chain[-1])):
            chain.append(parent)
        for link in reversed(chain):
            if link not in self._found:
                self._found[link] = self._locate(link)
        return self._found[value]

    def _parent(self, value: Value) -> Value | None:
        if value in self._embedded:
            return self._embedded[value][1].value
        return self._layouts.reshapes[value][0] if value in self._layouts.reshapes else None

    def _locate(self, value: Value) -> Alias:
        if value in self._embedded:
            tensor, target = self._embedded[value]
            outer, strides = self._found[target.value], [0] * len(value.shape)
            for (axis, step), stride in zip(tensor.axis_steps, strides_through(target, outer.strides), strict=True):
                if step:
                    strides[axis] = stride
            return Alias(outer.root, outer.offset + offset_through(target, outer.strides), tuple(strides))
        if value in self._layouts.reshapes:
            source, offset = self._layouts.reshapes[value]
            return Alias(self._found[source].root, self._found[source].offset + offset, self._layouts.strides[value])
        return Alias(value, 0, self._layouts.strides[value])
