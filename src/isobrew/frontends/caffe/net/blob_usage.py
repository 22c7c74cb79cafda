"""Learns which blobs a script reads after its forward passes, so that later passes store only those.

The first passes store every blob, so a short script, or one that reads everything, plans only one program.
"""

import itertools
from collections.abc import Collection, Sequence

from isobrew.frontends.graph import Graph, sources_first
from isobrew.ir.tensor import Shape
from isobrew.runtime.function import Function
from isobrew.runtime.lazy_function import LazyFunction
from isobrew.runtime.storage import Storage
from isobrew.runtime.variable import Variable

from .step import LayerStep

PASSES = 8  # that store every blob at first. Only reads in their second half count, not a first look at the net.
BACKOFF = 16  # times as many after a wrong guess, which costs three more programs
LEAST_SAVING = 2**17  # elements a pass. Fewer stay in a core's cache.
LEAST_SHARE = 0.25  # of all that a pass would store
COPY_COST = 2  # of an element, over that of storing one


def _handed_on(steps: Sequence[LayerStep]) -> set[Variable]:
    """The blobs that a program or a host layer reads, and does not make itself."""
    found: set[Variable] = set()
    for on_host, grouped in itertools.groupby(steps, lambda step: step.on_host):
        group = list(grouped)
        made = {y.storage for step in group if not step.is_view for y in step.tops if y not in step.bottoms}
        found.update(x for step in group for x in step.bottoms if on_host or x.storage not in made)
    return found


def _size(variables: Collection[Variable]) -> int:
    return sum({variable.storage: variable.count for variable in variables}.values())


class BlobUsage:
    """Of the passes over one span of a net's layers. It chooses only how they run, and no value depends on it."""

    def __init__(self, steps: Sequence[LayerStep], start: int, stop: int | None, results: Collection[Variable]) -> None:
        self._span, self._key = (start, stop), ("lazy forward", start, stop)
        self._steps = sources_first(step for step in steps[start:stop] if not step.is_input)
        self._may_be_lazy = not any(step.runs_backward for step in self._steps)  # which reads nearly every blob
        self._inputs = _handed_on(self._steps)
        self._kept = {*results, *self._inputs, *(x for step in steps[stop:] if stop for x in step.bottoms)}
        self._tops = [y for step in self._steps if not step.on_host for y in step.tops]
        self._passes, self._patience, self._saving = 0, PASSES, 0
        self._reads: dict[Storage, int] = {}
        self._shapes: list[Shape] = []

    def function(self, graph: Graph, wanted: Collection[Variable]) -> Function:
        """For the next pass."""
        lazy = graph.functions.get(self._key)
        if isinstance(lazy, LazyFunction):
            if self._suits(lazy, wanted):
                return lazy
            self._patience *= BACKOFF
            lazy.release()
            del graph.functions[self._key]
        elif self._may_be_lazy and (lazy := self._watch(wanted, graph.fuse)):
            graph.functions.pop(("forward", *self._span, None), None)
            graph.functions[self._key] = lazy
            return lazy
        return graph.forward_function(*self._span, None)

    def _suits(self, lazy: LazyFunction, wanted: Collection[Variable]) -> bool:
        if lazy.was_replayed or COPY_COST * lazy.recopied > self._saving:
            return False
        return not any(blob.storage in self._reads and blob.storage not in lazy.kept for blob in wanted)

    def _watch(self, wanted: Collection[Variable], fuse: bool) -> LazyFunction | None:
        """Counts a pass. After enough of them, gives a function for what was read, if that saves much."""
        shapes = [x.shape for x in self._inputs]
        if shapes != self._shapes:  # with changing sizes, every variant would be traced again
            self._shapes, self._passes = shapes, 0
        if self._passes == self._patience // 2:
            self._reads = {y.storage: y.storage.reads for y in self._tops}
        self._passes += 1
        if self._passes <= self._patience:
            return None
        self._passes = 0
        read = [y for y in self._tops if y.storage.reads != self._reads[y.storage]]
        lazy = LazyFunction(self._steps, {*self._kept, *wanted, *read}, fuse=fuse)
        unread = _size([y for y in self._tops if y.storage not in lazy.kept])
        changing = [blob for step in self._steps for blob in step.parameters if blob.storage.may_change_unseen]
        self._saving = unread - COPY_COST * _size(self._inputs)
        if self._saving - COPY_COST * _size(changing) >= max(LEAST_SAVING, LEAST_SHARE * _size(self._tops)):
            return lazy
        self._patience *= 2
        return None
