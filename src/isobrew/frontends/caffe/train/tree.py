"""Sums an iteration's micro-batches in one pairwise tree over their index."""

from collections import defaultdict
from collections.abc import Sequence

from isobrew.frontends.caffe.net.net import Net
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape
from isobrew.runtime.function import Function
from isobrew.runtime.storage import Storage
from isobrew.runtime.tracer import Tracer


def halves(terms: range) -> tuple[range, range]:
    """The two subtrees of the tree over two or more terms."""
    first = 1 << (len(terms) - 1).bit_length() - 1
    return terms[:first], terms[first:]


def subtrees(tree: range, run: range) -> list[range]:
    """The fewest subtrees that make up a run of the tree's terms."""
    if tree.start >= run.stop or tree.stop <= run.start:
        return []
    if run.start <= tree.start and tree.stop <= run.stop:
        return [tree]
    return [part for half in halves(tree) for part in subtrees(half, run)]


class PairwiseSum:
    """A binary counter: level k holds the sum of 2^k micro-batches while it waits for its neighbour.

    Seven terms are summed as ((0 + 1) + (2 + 3)) + ((4 + 5) + 6).
    """

    def __init__(self, net: Net, storages: Sequence[tuple[Storage, Shape]]) -> None:
        self._net, self._storages = net, storages
        self._levels: dict[tuple[Storage, int], Storage] = defaultdict(Storage)
        self._function = Function.of(self._trace)

    def add(self, index: int, count: int) -> None:
        """The storages hold term `index` of `count`. After the last they hold the sum."""
        if count == 1:
            return
        filled = [level for level in range(index.bit_length()) if index >> level & 1]
        is_last = index == count - 1
        levels = tuple(filled if is_last else (level for k, level in enumerate(filled) if level == k))
        self._function(self._net.device(), levels, is_last)

    def _trace(self, tracer: Tracer, levels: tuple[int, ...], is_last: bool) -> None:
        for storage, shape in self._storages:
            terms = [storage, *(self._levels[storage, level] for level in levels)]
            target = storage if is_last else self._levels[storage, len(levels)]
            tracer.update(target, primitives.add(*(tracer.read(term, shape) for term in terms)))
