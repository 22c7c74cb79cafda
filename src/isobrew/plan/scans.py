"""Opens scans, so that their bodies get layouts, memory and kernels as any other nodes do.

A body is planned as its first step. Its states and elements then lie further along at each later one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from isobrew.ir.nodes import Loop, values_read, values_written
from isobrew.ir.scan import Scan, dependents
from isobrew.ir.tensor import Node, Tensor, Value

from .kernels import Kernel


@dataclass(eq=False)
class ScanStart(Node):
    """Stands before a body, and gives it its states and elements."""

    scan: Scan
    targets: tuple[Tensor, ...]

    def reads(self) -> list[Tensor]:
        return [*self.scan.initial, *self.scan.sequences]


@dataclass(eq=False)
class ScanEnd(Node):
    """Stands after a body, and gives the histories."""

    start: ScanStart
    targets: tuple[Tensor, ...]

    def reads(self) -> list[Tensor]:
        return [*self.start.targets, *self.start.scan.results]


def opened(nodes: list[Node], simplified: Callable[[list[Node], list[Value]], list[Node]]) -> list[Node]:
    """Each scan as its start, its body and its end. A body is simplified alone, so nothing moves into or out of it."""
    found: list[Node] = []
    for node in nodes:
        if isinstance(node, Scan):
            start = ScanStart(node, tuple(value.whole() for value in node.states + node.elements))
            body = simplified(list(node.body), [result.value for result in node.results])
            found += [start, *body, ScanEnd(start, node.targets)]
        else:
            found.append(node)
    return found


def hoisted(nodes: list[Node]) -> list[Node]:
    """Moves what is the same at every step, such as the packing of weights, before its scan."""
    found: list[Node] = []
    for node in nodes:
        if isinstance(node, ScanEnd):
            first = found.index(node.start)
            between = found[first + 1 :]
            body = dependents(between, values_written(node.start))
            found[first:] = [*(other for other in between if other not in body), node.start, *body]
        found.append(node)
    return found


def in_scan(kernel: Kernel) -> bool:
    return kernel.slices is not None and kernel.slices.strand is not None


def strands(body: Sequence[Loop], root: Callable[[Value], Value]) -> list[list[Loop]]:
    """The body in parts that never read what another writes, such as a recurrent layer's two directions."""
    written = {root(value) for loop in body for value in values_written(loop)}
    shared = {loop: written & set(map(root, values_read(loop) + values_written(loop))) for loop in body}
    parts: list[set[Value]] = []
    for roots in shared.values():
        parts = [*(part for part in parts if not part & roots), roots.union(*(part for part in parts if part & roots))]
    return [[loop for loop in body if shared[loop] & part] for part in parts]
