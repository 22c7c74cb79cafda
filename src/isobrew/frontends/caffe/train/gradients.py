"""A micro-batch's forward and backward pass, which leaves its gradients in the parameters' diffs."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from isobrew.devices.base import Device, Pause
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.net.net import Net, Segment
from isobrew.frontends.caffe.net.trace import Pass, Trace
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape
from isobrew.plan.program import Placed
from isobrew.runtime.function import Chores, Recorder, Recording
from isobrew.runtime.storage import Storage

from .monitor import FaultMonitor

EMPTY_SUM = -0.0  # adding to this changes no bit, not even the sign of a zero


class Ready(NamedTuple):
    """A function to call as soon as these diffs are complete."""

    diffs: tuple[Storage, ...]
    call: Callable[[], None]


class GradientPass(Pass):
    """Forward and backward as one program, which stores only the gradients and the net's outputs."""

    def __init__(self, trace: Trace, inputs: dict[Storage, Shape], fuse: bool) -> None:
        super().__init__(trace, parameters_are_constant=False, fuse=fuse)
        self.inputs, self.input_shapes = inputs, trace.assumed
        self.unstored = [cell for cell in trace.current if cell not in trace.outputs and cell not in trace.updates]
        self.chores = Chores()  # programs that suit this pass's shapes alone
        self._places = {cell: trace.sources[cell].placed for cell in trace.updates}

    def run_and_tell(self, waiting: Sequence[Ready]) -> None:
        def tell(ready: Ready) -> None:
            for cell in ready.diffs:
                cell.adopt(self.device, self._places[cell])
            ready.call()

        self.executable.pauses = [
            Pause(frozenset(self._places[cell].buffer for cell in ready.diffs), functools.partial(tell, ready))
            for ready in waiting
        ]
        self.run()


class Gradients:
    def __init__(self, net: Net, watch: FaultMonitor) -> None:
        self._net, self._watch = net, watch
        written = {
            learnable
            for step in net.steps
            for learnable, needed in zip(step.learnables, step.param_needs_gradient, strict=True)
            if step.runs_backward and (needed or step.on_host)
        }
        self.learning = [learnable for learnable in net.learnables if learnable.lr_mult or learnable in written]
        self._backups: dict[Storage, Storage] = defaultdict(Storage)
        self._deferred: list[Storage] = []
        self._shapes_weighed: list[Shape] = []
        on_device = [segment for segment in net.route() if not segment[0].on_host]
        host_takes_part = any(s.on_host and s.runs_backward and (s.bottoms or s.layer.blobs) for s in net.steps)
        self._segment = on_device[0] if len(on_device) == 1 and not host_takes_part else None

    @property
    def is_one_program(self) -> bool:
        return self._segment is not None and not self._net.runs_by_layer

    def compute(self, readable: bool, check: Callable[[], None], waiting: Sequence[Ready] = ()) -> None:
        """With `readable`, every blob can be read afterwards. `check` is called when asking the watch costs nothing.

        Those `waiting` are told in order, and only if the pass is one program.
        """
        net = self._net
        for cell in self._deferred:
            cell.pending = None
        self._deferred = []
        if not self.is_one_program:
            net.chores.run((self, "clear"), net.device(), self._record_clearing)
            self.forward()
            check()
            net.backward()
            return
        net.begin_pass()
        for segment in net.route():
            if segment is self._segment:
                found = self._run_program(segment, readable, waiting)
            else:
                net.forward_on_host(segment[0])
            net.note_writers(segment)
        culprits = [check[-1] for check in found.checks]
        found.chores.run("watch", found.device, lambda recorder: self._watch.record(recorder, culprits))
        if found.device.shares_host_memory:
            check()

    def forward(self, keep: frozenset[Blob] | None = None) -> None:
        """A forward pass alone, which the watch judges."""
        self._net.forward(keep=keep)
        self._net.chores.run((self, "watch"), self._net.device(), self._watch.record)

    def _record_clearing(self, recorder: Recorder) -> None:
        for blob in (learnable.blob for learnable in self.learning):
            recorder.update(blob.diff_storage, primitives.full(blob.shape, EMPTY_SUM))

    def _run_program(self, segment: Segment, readable: bool, waiting: Sequence[Ready]) -> GradientPass:
        net, device = self._net, self._net.device()
        if any(blob.shape for blob, _ in net.losses):  # then their diffs must follow the shape of the data
            shapes = [top.shape for step in net.steps if step.on_host for top in step.tops]
            if shapes != self._shapes_weighed:
                net.reshape(segment)
                self._shapes_weighed = shapes
        net.weigh_losses()
        found = net.passes.find(self, device, functools.partial(self._record, segment))
        assert isinstance(found, GradientPass)
        if readable:
            found.chores.run("back up", device, functools.partial(self._record_backup, found))
        found.run_and_tell(waiting)
        if readable:
            self._defer_to_replay(found, segment)
        return found

    def _record(self, segment: Segment) -> GradientPass:
        net, trace = self._net, self._net.trace()
        for step in segment:
            trace.forward(step)
        trace.backward(reversed(segment))
        inputs = {cell: source.shape for cell, source in trace.sources.items()}
        # Statistics and recurrent state stand still after a failed pass, which is repeated to find its cause.
        for cell, tensor in list(trace.updates.items()):
            self._watch.update_unless_stopped(trace, cell, tensor)
        for blob in (learnable.blob for learnable in self.learning):
            gradient = trace.gradients.get(blob.diff_storage) or primitives.full(blob.shape, EMPTY_SUM)
            trace.update(blob.diff_storage, primitives.reshape(gradient, blob.shape))
        read_on_host = (blob for step in net.steps if step.on_host for blob in step.bottoms)
        stored = {blob.storage for blob in (*net.results, *read_on_host)}
        for cell, tensor in trace.current.items():
            if cell in inputs:
                trace.update(cell, tensor)
            elif cell in stored:
                trace.outputs[cell] = tensor
        net.keep_originals(trace, segment)
        return GradientPass(trace, inputs, net.fuse)

    def _record_backup(self, found: GradientPass, recorder: Recorder) -> None:
        for cell, shape in found.inputs.items():
            recorder.update(self._backups[cell], recorder.read(cell, shape))

    def _defer_to_replay(self, found: GradientPass, segment: Segment) -> None:
        """The blobs that the pass did not store are computed from copies of its inputs, if anyone reads them."""

        @functools.cache
        def replay() -> dict[Storage, Placed]:
            record = functools.partial(self._record_replay, found, segment, found.device)
            executable = found.chores.find("replay", found.device, record).executable
            executable.run()
            return dict(zip(found.unstored, executable.outputs, strict=True))

        def supply(cell: Storage) -> None:
            cell.adopt(found.device, replay()[cell])

        self._deferred = found.unstored
        for cell in found.unstored:
            cell.defer(functools.partial(supply, cell))

    def _record_replay(self, found: GradientPass, segment: Segment, device: Device) -> Recording:
        net = self._net
        trace = Trace(device, net.key, net.carried, repeats=True)
        trace.stand_ins = {cell: self._backups[cell] for cell in found.inputs}
        trace.stand_ins |= {state.before: self._backups[state.now] for state in net.carried.values()}
        trace.shapes.update(found.input_shapes)
        for step in segment:
            trace.forward(step)
        trace.backward(reversed(segment))
        trace.outputs = {cell: trace.current[cell] for cell in found.unstored}
        return Recording(trace, fuse=net.fuse)
