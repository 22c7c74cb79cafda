"""Takes back an iteration that was interrupted before its update, so that training carries on to the same weights."""

import functools
import os
import threading
from collections.abc import Sequence
from typing import NamedTuple

from isobrew.errors import DeviceError
from isobrew.frontends.caffe.net.step import DeviceStep
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.runtime.function import Function
from isobrew.runtime.storage import Storage
from isobrew.runtime.tracer import Tracer

from . import snapshots
from .state import TrainingState


class _Start(NamedTuple):
    process: int
    thread: int
    iteration: int
    batch: int
    losses: int  # how many the monitor has
    kept: tuple[tuple[Storage, Storage, Shape], ...]  # what forward passes change, and the copies
    tests: Sequence[dict[str, Array]]  # the test nets' positions, if they are to run


def _trace_copies(tracer: Tracer, kept: Sequence[tuple[Storage, Storage, Shape]]) -> None:
    for storage, copy, shape in kept:
        tracer.update(copy, tracer.read(storage, shape))


class Rollback:
    """Its methods are given the solver, which would never be freed at once if this held it."""

    def __init__(self, solver: TrainingState) -> None:
        steps = (step for step in solver.net.steps if isinstance(step, DeviceStep))
        self._statistics = [step.layer.blobs[index] for step in steps for index in step.decays]
        self._statistics += [blob for net in (solver.net, *solver.test_nets) for blob in net.projected]
        self._copy, self._copy_of = Function.of(_trace_copies), functools.cache(lambda storage: Storage())
        self._start: _Start | None = None

    def begin(self, solver: TrainingState, tests: bool) -> None:
        net, changing = solver.net, {blob.storage: blob.shape for blob in self._statistics}
        changing |= {state.now: shape for (*_, shape), state in net.carried.items()}
        if (losses := solver.monitor.length) > 1:  # a single one is just written again
            changing[solver.monitor.recent] = (losses,)
        kept = tuple((storage, self._copy_of(storage), shape) for storage, shape in changing.items())
        if kept:
            self._copy(net.device(), kept)
        positions = [snapshots.position(each, "test") for each in solver.test_nets] if tests else []
        self._start = _Start(
            os.getpid(), threading.get_ident(), solver.iter, net.batch, solver.monitor.recent_count, kept, positions
        )

    def commit(self) -> None:
        self._start = None

    def undo(self, solver: TrainingState) -> None:
        """Does nothing if the iteration has ended. It may be repeated, should it be interrupted itself."""
        start = self._start
        solver.gradients.padding.undo()
        if start and start.iteration == solver.iter:
            solver.net.debug_info = False
            solver.net.forget_state()  # also that of shapes which the iteration was the first to have
            for storage, copy, shape in start.kept:
                storage.write(copy.peek(shape))
            solver.net.seek(start.batch)
            solver.monitor.recent_count = start.losses
            for net, position in zip(solver.test_nets, start.tests, strict=False):
                snapshots.return_to(net, "test", position)
        self._start = None

    def refuse_torn_copy(self) -> None:
        if (start := self._start) and start.process != os.getpid() and start.thread != threading.get_ident():
            raise DeviceError(
                "this process was forked while another thread was in the solver's step, so the weights may be half"
                " updated: fork between steps, or restore a snapshot into a new solver"
            )
