"""Sums an iteration's micro-batches in one pairwise tree over their index."""

import functools
from collections import defaultdict
from collections.abc import Sequence

from isobrew.frontends.caffe.net.net import Net
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape
from isobrew.runtime.function import Recorder
from isobrew.runtime.storage import Storage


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

    def __init__(self, net: Net, cells: Sequence[tuple[Storage, Shape]]) -> None:
        self._net, self._cells = net, cells
        self._levels: dict[tuple[Storage, int], Storage] = defaultdict(Storage)

    def add(self, index: int, count: int) -> None:
        """The cells hold term `index` of `count`. After the last they hold the sum."""
        if count == 1:
            return
        filled = [level for level in range(index.bit_length()) if index >> level & 1]
        is_last = index == count - 1
        levels = tuple(filled if is_last else (level for k, level in enumerate(filled) if level == k))
        record = functools.partial(self._record, levels, is_last)
        self._net.chores.run((self, levels, is_last), self._net.device(), record)

    def _record(self, levels: tuple[int, ...], is_last: bool, recorder: Recorder) -> None:
        for cell, shape in self._cells:
            terms = [cell, *(self._levels[cell, level] for level in levels)]
            target = cell if is_last else self._levels[cell, len(levels)]
            recorder.update(target, primitives.add(*(recorder.read(term, shape) for term in terms)))
