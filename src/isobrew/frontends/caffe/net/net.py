"""Runs a net: its host layers one by one, and each stretch of device layers between them as one program."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from isobrew.errors import InputError, error_context
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import HostLayer
from isobrew.frontends.caffe.layers.sources.files import FileSource
from isobrew.frontends.caffe.layers.sources.inputs import Input
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.random import key_array
from isobrew.ir.tensor import Shape
from isobrew.runtime.function import Chores, Recordings
from isobrew.runtime.storage import Storage

from . import debug
from .graph import Graph
from .step import Step
from .trace import Carried, Pass, Trace

Segment = tuple[Step, ...]  # one host layer, or any number of device layers
REDRAW_STRIDE = 2**40  # sets the draws of repeated partial passes apart from any batch's


def segments(steps: Sequence[Step]) -> list[Segment]:
    """Sources go first, so that they do not cut the program."""
    ordered = sorted(steps, key=lambda step: not step.is_source)
    runs = itertools.groupby(ordered, key=lambda step: step if step.on_host else None)
    return [tuple(run) for _, run in runs]


class Callbacks(NamedTuple):
    """Each is given a layer's index."""

    before_forward: list[Callable[[int], object]]
    after_forward: list[Callable[[int], object]]
    before_backward: list[Callable[[int], object]]
    after_backward: list[Callable[[int], object]]


def _call(callbacks: Iterable[Callable[[int], object]], step: Step) -> None:
    for callback in callbacks:
        callback(step.index)


class Net(Graph):
    fuse = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.batch = 0  # the index of the next forward pass, which keys its random numbers
        self.key = Storage(self.dtype)
        self.carried: dict[tuple[int, str, Shape], Carried] = {}
        self.reports: dict[Step, dict[int, Storage]] = {}  # see `Trace`
        self.passes: Recordings[Pass] = Recordings()
        self.chores = Chores()
        self.callbacks = Callbacks([], [], [], [])
        self._random_steps = [step for step in self.steps if step.is_random]
        self._drawn: set[Step] = set()  # those that have used the present key
        self._redraws = 0
        self._routes: dict[tuple[int, int], list[Segment]] = {}
        writers: dict[Storage, list[Step]] = {}
        for step in self.steps:
            for top in step.tops if step.layer.shares == "nothing" else ():
                writers.setdefault(top.storage, []).append(step)
        self._writers = writers
        # Of the cells that several layers write in place: who did so last, and what a host layer had put there.
        self._last_writer = {cell: steps[-1] for cell, steps in writers.items() if len(steps) > 1}
        self._originals = {cell: Storage(self.dtype) for cell in self._last_writer if writers[cell][0].on_host}
        self._last_writers_after: dict[Segment, dict[Storage, Step]] = {}

    @property
    def runs_by_layer(self) -> bool:
        """Whether someone looks on between the layers."""
        return self.debug_info or any(self.callbacks)

    def route(self, start: int = 0, stop: int | None = None) -> list[Segment]:
        span = start, len(self.steps) if stop is None else stop
        if span not in self._routes:
            self._routes[span] = segments(self.steps[span[0] : span[1]])
        return self._routes[span]

    def trace(self, repeats: bool = False) -> Trace:
        trace = Trace(self.device(), self.key, self.carried, repeats)
        trace.reports = self.reports
        return trace

    def seek(self, batch: int) -> None:
        """Makes the next forward pass the one of that index, in its data and its random numbers."""
        self.batch = batch
        for step in self.steps:
            if isinstance(step.layer, HostLayer):
                step.layer.seek(batch)

    def reseed(self, seed: int) -> None:
        """Changes the seed of the data's order and of the passes' random numbers. `seek` must follow."""
        changes, self.seed = seed != self.seed, seed
        for step in self.steps:
            step.layer.seed = seed
            if changes and isinstance(step.layer, FileSource):  # it took the old seed when it opened its files
                step.layer.setup(step.bottoms, step.tops)

    def begin_pass(self, start: int = 0, stop: int | None = None) -> None:
        """Chooses the random numbers. The parts of one pass share them, as its backward pass draws them again."""
        drawing = {step for step in self._random_steps if start <= step.index and (stop is None or step.index < stop)}
        if start == 0:
            self._set_key(self.seed, self.batch)
            self.batch, self._redraws, self._drawn = self.batch + 1, 0, drawing
        elif self.batch and self._drawn.isdisjoint(drawing):
            self._drawn |= drawing
        else:
            self._redraws, self._drawn = self._redraws + 1, drawing
            self._set_key(self.seed, self.batch + self._redraws * REDRAW_STRIDE)

    def _set_key(self, seed: int, draw: int) -> None:
        self.key.defer(lambda: self.key.write(key_array(seed, draw)))  # most passes draw nothing

    def forward(self, start: int = 0, stop: int | None = None, keep: frozenset[Blob] | None = None) -> None:
        """Runs steps[start:stop]. With `keep`, only those blobs are readable afterwards, and memory is reused."""
        self.begin_pass(start, stop)
        if self.runs_by_layer and keep is None:
            for step in self.steps[start:stop]:
                _call(self.callbacks.before_forward, step)
                self.continue_forward(step.index, step.index + 1)
                if self.debug_info:
                    debug.log_forward(step)
                _call(self.callbacks.after_forward, step)
        else:
            self.continue_forward(start, stop, keep)

    def continue_forward(self, start: int, stop: int | None, keep: frozenset[Blob] | None = None) -> None:
        """Runs more of the pass that has begun."""
        route = self.route(start, stop)
        for position, segment in enumerate(route):
            if segment[0].on_host:
                self.forward_on_host(segment[0])
            else:
                record = functools.partial(self._record_forward, segment, keep, route[position + 1 :])
                found = self.passes.find(("forward", start, stop, position, keep), self.device(), record)
                self.forward_on_device(found)
            if keep is None:
                self.note_writers(segment)
        self.weigh_losses()

    def undo_forward(self) -> None:
        """Puts back the sources' data that layers overwrote in place, and the recurrent state, to repeat a pass."""
        for cell, original in self._originals.items():
            source = self._writers[cell][0]
            for top in source.tops:
                if top.storage is cell and source.is_source and not self._writers[cell][1].on_host:
                    cell.write(original.peek(top.shape))
        for (*_, shape), state in self.carried.items():
            state.now.write(state.before.peek(shape))

    def forward_on_device(self, found: Pass) -> None:
        found.run()
        self.raise_for_bad_indices(found)

    def forward_on_host(self, step: Step) -> None:
        if isinstance(step.layer, Input):  # the caller has done its work
            return
        assert isinstance(step.layer, HostLayer)
        with error_context(step.where), default_float_mode():
            step.layer.reshape(step.bottoms, step.tops)
            step.layer.forward(step.bottoms, step.tops)

    def backward(self, start: int = 0, stop: int | None = None) -> None:
        """Runs steps[start:stop] backward, after a forward pass that kept every blob.

        Values that layers working in place have overwritten are computed again, so a forward pass does no work
        for a backward pass that may never come.
        """
        if not self.runs_by_layer:
            self._backward(start, stop)
            return
        for step in reversed(self.steps[start:stop]):
            _call(self.callbacks.before_backward, step)
            self._backward(step.index, step.index + 1)
            if self.debug_info:
                debug.log_backward(step)
            _call(self.callbacks.after_backward, step)
        if self.debug_info and start == 0 and stop in (None, len(self.steps)):
            debug.log_norms(self.learnables)

    def _backward(self, start: int, stop: int | None) -> None:
        for position, segment in reversed(list(enumerate(self.route(start, stop)))):
            step = segment[0]
            if not any(member.runs_backward for member in segment):
                continue
            if isinstance(step.layer, HostLayer):
                with error_context(step.where):
                    step.layer.backward(step.tops, step.bottom_needs_gradient, step.bottoms)
            else:
                work = "backward", start, stop, position, tuple(self._last_writer.values())
                self.passes.find(work, self.device(), functools.partial(self._record_backward, segment)).run()

    def note_writers(self, segment: Segment) -> None:
        """The segment has run, and all its blobs can be read."""
        if segment not in self._last_writers_after:
            written = ((top.storage, step) for step in segment if step.layer.shares == "nothing" for top in step.tops)
            self._last_writers_after[segment] = {cell: step for cell, step in written if cell in self._last_writer}
        self._last_writer.update(self._last_writers_after[segment])

    def keep_originals(self, trace: Trace, segment: Segment) -> None:
        """Saves what host layers wrote and the segment overwrites, which a backward pass could not compute again."""
        for cell, original in self._originals.items():
            if self._writers[cell][1] in segment:
                trace.outputs[original] = trace.sources[cell].value.whole()

    def _record_forward(self, segment: Segment, keep: frozenset[Blob] | None, later: Iterable[Segment]) -> Pass:
        trace = self.trace()
        for step in segment:
            trace.forward(step)
        if keep is None:
            trace.outputs.update(trace.current)
            for cell, source in trace.sources.items():
                # Overwritten where it lies, so that a pass on the same input finds this recording again.
                if cell in self._originals and cell in trace.outputs and trace.outputs[cell].shape == source.shape:
                    trace.update(cell, trace.outputs.pop(cell))
            self.keep_originals(trace, segment)
        else:
            read_later = (blob for steps in later for step in steps for blob in step.bottoms)
            checked = (step.bottoms[check.bottom] for step, check in trace.checks)
            cells = {blob.storage for blob in itertools.chain(keep, read_later, checked)}
            trace.outputs.update({cell: tensor for cell, tensor in trace.current.items() if cell in cells})
        return Pass(trace, fuse=self.fuse)

    def _record_backward(self, segment: Segment) -> Pass:
        trace = self.trace(repeats=True)
        trace.stand_ins = {c: o for c, o in self._originals.items() if not self._last_writer[c].on_host}
        for step in self.steps[: segment[-1].index + 1]:
            if step.on_host:
                for top in step.tops:
                    trace.current.pop(top.storage, None)
            else:
                trace.forward(step, functools.partial(self._still_holds, step))
        data = set(trace.current)
        trace.backward(reversed(segment), accumulate=True)
        trace.outputs.update({cell: tensor for cell, tensor in trace.current.items() if cell not in data})
        for cell, gradient in trace.gradients.items():
            trace.update(cell, gradient)
        return Pass(trace, fuse=self.fuse)

    def _still_holds(self, step: Step, top: Blob) -> bool:
        return step.layer.shares == "nothing" and self._last_writer.get(top.storage, step) is step

    def describe_row(self, blob: Blob, row: int) -> str | None:
        """Names the record behind a row of a blob, if a data source wrote it."""
        source = self._writers[blob.storage][0].layer
        return source.describe_row(row) if isinstance(source, HostLayer) else None

    def raise_for_bad_indices(self, found: Pass) -> None:
        for step, bottom, limit, what, cell in found.checks:
            if (bad_index := cell.copy((1,))[0]) < 0:
                continue
            blob = step.bottoms[bottom]
            position = min(int(bad_index), blob.count - 1)
            value, row = blob.storage.peek(blob.shape).flat[position], position * (*blob.shape, 1)[0] // blob.count
            origin = self.describe_row(blob, row) or f'element {position} of "{step.layer.spec.bottom[bottom]}"'
            raise InputError(f"{step.where}: {what} {value:g} ({origin}) is outside the range 0 to {limit - 1}")
