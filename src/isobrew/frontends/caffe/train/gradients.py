"""A micro-batch's forward and backward pass, which leaves its gradients in the parameters' diffs."""

import functools
import itertools
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.step import DeviceStep, Held, SavedCall
from isobrew.frontends.graph import sources_first
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import INT32
from isobrew.runtime.function import Function, HostCall, Operation, Traced
from isobrew.runtime.lazy import Lazy, trace_copies
from isobrew.runtime.storage import Storage
from isobrew.runtime.tracer import Slot, Tracer
from isobrew.runtime.variable import Variable

from .monitor import FaultMonitor
from .padding import Padding, Unpadding

EMPTY_SUM = -0.0  # adding to this changes no bit, not even the sign of a zero


class Replay(NamedTuple):
    """What makes the blobs readable after a pass that stored few of them: its trace, over copies of its inputs."""

    back_up: Function
    blobs: Lazy
    storages: list[Storage]
    calls: dict[DeviceStep, SavedCall]


class _WeighLosses(Operation):
    """The program reads the losses' diffs, which must therefore follow the shapes of the data beforehand."""

    on_host = True

    def __init__(self, net: Net, steps: Sequence[DeviceStep]) -> None:
        self._net, self._steps = net, steps
        self._shapes: list[Shape] = []

    def call(self, keeps_all: bool) -> None:
        net = self._net
        if any(blob.shape for blob, _ in net.losses):
            shapes = [top.shape for step in net.steps if step.on_host for top in step.tops]
            if shapes != self._shapes:
                net.reshape(self._steps)
                self._shapes = shapes
        net.weigh_losses()


class Gradients:
    """Where no host layer is in the way, both passes are one program, which stores only gradients and outputs."""

    def __init__(self, net: Net, monitor: FaultMonitor, readable: bool = False) -> None:
        self._net, self._monitor, self._may_be_read = net, monitor, readable
        written = {
            learnable
            for step in net.steps
            for learnable, needed in zip(step.learnables, step.param_needs_gradient, strict=True)
            if step.runs_backward and (needed or step.on_host)
        }
        self.learning = [learnable for learnable in net.learnables if learnable.lr_mult or learnable in written]
        self._backups: dict[Storage, Storage] = {}
        self._replay: Slot[Replay] = Slot()
        self._clear = Function.of(self._trace_clearing)

        steps = sources_first(step for step in net.steps if not step.is_input)
        self._device_steps = [step for step in steps if isinstance(step, DeviceStep)]
        self._passes, self._hold = Storage(dtype=INT32), Function.of(self._trace_holding)
        for step in self._device_steps:
            step.held = {k: Held(Storage(), self._passes) for k, decay in step.decays.items() if callable(decay)}
        self._holding = [step for step in self._device_steps if step.held]
        self.padding = padding = Padding(net)
        program = [_WeighLosses(net, self._device_steps), padding, Traced(self._trace), Unpadding(padding)]
        operations: list[Operation] = []
        for on_host, group in itertools.groupby(steps, key=lambda step: step.on_host):
            operations += group if on_host else program
        host_takes_part = any(
            (step.runs_backward and (step.bottoms or step.parameters)) or (step.bottoms and any(step.loss_weights))
            for step in steps
            if step.on_host
        )
        self._can_be_one = not host_takes_part and sum(not each.on_host for each in operations) == 1
        self.function = Function(operations, net.results, fuse=net.fuse)

    @property
    def is_one_program(self) -> bool:
        return self._can_be_one and not self._net.runs_by_layer

    def begin_iteration(self, first: int, count: int) -> None:
        """Lets that many passes, from the first, read statistics as they are now: see `Call.move`."""
        if self._holding:
            self._hold(self._net.device())
            self._passes.write(np.array([first, first + count]))

    def forward(self, keep: frozenset[Variable] | None = None) -> None:
        """A forward pass alone, which the monitor judges."""
        self._net.forward(keep=keep)
        self._monitor.judge()

    def clear(self) -> None:
        """For `Net.backward`, which adds to the diffs."""
        self._clear(self._net.device())

    def compute(self, readable: bool = False, groups: Sequence[Sequence[Storage]] = ()) -> Generator[None, None, None]:
        """Runs the one program, and may yield as each of these groups of diffs is complete.

        With `readable`, every blob can be read afterwards.
        """
        self._net.begin_pass()
        try:
            yield from self._run(readable, groups)
        finally:
            self.padding.undo()

    def _run(self, readable: bool, groups: Sequence[Sequence[Storage]]) -> Generator[None, None, None]:
        for stage in self.function.stages(self._net.device()):
            if isinstance(stage, HostCall):
                stage.run()
                continue
            replay: Replay | None = stage.new_slots[self._replay] if readable else None
            if replay:
                replay.back_up(stage.device)
            yield from stage.run_in_parts(groups)
            if replay:
                replay.blobs.promise(replay.storages)
                for step, saved in replay.calls.items():
                    step.saved.held = saved

    def _trace_holding(self, tracer: Tracer) -> None:
        for step in self._holding:
            for index, held in step.held.items():
                tracer.update(held.value, tracer.get(step.layer.blobs[index]))

    def _trace_clearing(self, tracer: Tracer) -> None:
        for blob in (learnable.blob for learnable in self.learning):
            tracer.update(blob.diff_storage, primitives.full(blob.shape, EMPTY_SUM))

    def _trace(self, tracer: Tracer) -> None:
        calls = {step: step.trace_forward(tracer)[0] for step in self._device_steps}
        sums: dict[Storage, Tensor] = {}
        for step in reversed(self._device_steps):
            if step.runs_backward:
                step.trace_backward(tracer, calls[step], sums)
        inputs = {value: given.storage for value, given in tracer.inputs.items()}
        tracer.label("")
        # Moving averages and recurrent state stand still after a failed pass, which is repeated to find its cause.
        for storage, tensor in list(tracer.updates.items()):
            self._monitor.update_unless_stopped(tracer, storage, tensor)
        self._monitor.trace(tracer)
        for blob in (learnable.blob for learnable in self.learning):
            gradient = sums.get(blob.diff_storage) or primitives.full(blob.shape, EMPTY_SUM)
            tracer.update(blob.diff_storage, primitives.reshape(gradient, blob.shape))
        overwritten = [storage for storage in tracer.written if tracer.input_of(storage)]
        for storage in overwritten:
            tracer.store(storage)
        if self._may_be_read:
            backups = {value: self._backups.setdefault(s, Storage(dtype=s.dtype)) for value, s in inputs.items()}
            copies = {value: (storage, backups[value]) for value, storage in inputs.items()}
            read_on_host = (blob for step in self._net.steps if step.on_host for blob in step.bottoms)
            stored = {*overwritten, *(blob.storage for blob in (*self._net.results, *read_on_host))}
            unstored = {storage: tensor for storage, tensor in tracer.written.items() if storage not in stored}
            device = tracer.device
            tracer.new_slots[self._replay] = Replay(
                Function.of(functools.partial(trace_copies, copies)),
                Lazy(list(unstored.values()), backups, lambda: device),
                list(unstored),
                {step: SavedCall(call, backups) for step, call in calls.items()},
            )
