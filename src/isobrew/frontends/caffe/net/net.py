"""A Caffe net: its passes, their random numbers and their callbacks."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from isobrew.devices.base import Device
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.formats.text import Definition
from isobrew.frontends.caffe.layers.added import import_types, modules_behind
from isobrew.frontends.caffe.layers.base import REDRAW_BIT
from isobrew.frontends.caffe.layers.registry import meant_class
from isobrew.frontends.caffe.layers.sources.files import FileSource
from isobrew.frontends.graph import Graph, Step, sources_first
from isobrew.interruptions import is_interruption
from isobrew.ir.arithmetic import DEFAULT, Arithmetic
from isobrew.ir.random import KEY_TYPE, key_array
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array, Real
from isobrew.runtime.function import Function
from isobrew.runtime.storage import Storage
from isobrew.runtime.variable import Variable

from . import debug
from .blob_usage import BlobUsage
from .building import LayerLookup, NetBuilder
from .gradient_flow import force_backward, mark_backward
from .setup_log import SetupLog
from .step import Backward, Carried, CarriedStates, DeviceStep, HostStep, LayerStep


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
    steps: list[LayerStep]

    def __init__(
        self,
        definition: Definition,
        state: Message,
        device: Callable[[], Device],
        seed: int,
        real: Real = np.float32,
        layer_type: LayerLookup = meant_class,
        *,
        arithmetic: Arithmetic = DEFAULT,
        logs: bool = False,
        inference: bool = False,
    ) -> None:
        """With `logs`, it tells of its layers and of the weights that it passes over, as Caffe does.

        For `inference`, no pass stores the weights that it has constrained, or advances an annealing schedule.
        """
        super().__init__(definition.path, definition.net.name, device, real, arithmetic)
        self.phase, self.seed, self._source = state.phase, seed, (definition, state)
        self.fork = definition.fork
        self.debug_info: bool = definition.net.debug_info
        self.batch = 0  # the index of the next forward pass, which keys its random numbers
        self.key = Storage(real, dtype=KEY_TYPE)
        self.carried: CarriedStates = {}
        self.callbacks = Callbacks([], [], [], [])
        self.setup_log = SetupLog(logs)
        built = NetBuilder(self, seed, self.key, self.carried, layer_type, self.setup_log)
        built.add_layers(definition, state)
        self.steps, self.blobs, self.learnables = built.steps, built.blobs, built.learnables
        self.variables.update(self.blobs)
        self.is_inference = inference
        for step in (step for step in self.steps if isinstance(step, DeviceStep)):
            step.is_inference = inference
        self.losses = [(t, w) for step in self.steps for t, w in zip(step.tops, step.loss_weights, strict=True) if w]
        self.results = frozenset([*(self.blobs[name] for name in self.outputs), *(blob for blob, _ in self.losses)])
        mark_backward(self.steps)
        self.setup_log.end(self.steps, self.outputs)  # Caffe's lines take no account of force_backward
        if definition.net.force_backward:
            force_backward(self.steps)

        # The backward pass of a layer that works in place writes over its own loss weight.
        self._overwritten = {top for step in self.steps for top in step.tops if top in step.bottoms}
        self._weighted_for: dict[Blob, Shape] = {}
        self.weigh_losses()
        self._random_steps = [step for step in self.steps if step.is_random]
        self.needs_key = bool(self._random_steps)
        self._drawn: set[Step] = set()  # those that have used the present key
        self._redraws = 0
        self._usage: dict[tuple[int, int | None], BlobUsage] = {}

    @property
    def runs_by_layer(self) -> bool:
        """Whether a callback or debug_info needs the blobs between the layers."""
        return self.debug_info or any(self.callbacks)

    @property
    def projected(self) -> list[Blob]:
        """The parameters that a forward pass constrains and stores."""
        return [s.layer.blobs[k] for s in self.steps if isinstance(s, DeviceStep) for k in sorted(s.projected)]

    def reshape(self, steps: Iterable[Step] | None = None) -> None:
        super().reshape(steps)
        self.weigh_losses()

    def weigh_losses(self) -> None:
        """A loss's diff holds its weight, which starts the backward pass."""
        for blob, weight in self.losses:
            if self._weighted_for.get(blob) != blob.shape or blob in self._overwritten:
                blob.diff_storage.write(np.full(blob.shape, weight, self.real))
                self._weighted_for[blob] = blob.shape

    def seek(self, batch: int) -> None:
        """Makes the next forward pass the one of that index, in its data and its random numbers."""
        self.batch = batch
        for step in self.steps:
            if isinstance(step, HostStep):
                step.layer.seek(batch)

    def forget_state(self) -> None:
        for (*_, shape), state in self.carried.items():
            state.now.write(np.zeros(shape))

    def restart(self) -> None:
        self.forget_state()
        self.seek(0)

    def recipe(self) -> Callable[[Device], Graph]:
        definition, state = self._source
        texts = dataclasses.replace(definition, net=definition.net.SerializeToString()), state.SerializeToString()
        weights = [variable.storage.copy(variable.shape) for variable in self.parameters]
        carried = {key: each.now.copy(key[2]) for key, each in self.carried.items()}
        options = {"arithmetic": self.arithmetic, "inference": self.is_inference}
        plugins = modules_behind(step.layer for step in self.steps)
        return functools.partial(_rebuilt, plugins, *texts, self.seed, options, weights, carried, self.batch)

    def is_pure(self) -> bool:
        if self.needs_key or self.carried or modules_behind(step.layer for step in self.steps):
            return False
        return all(step.is_pure for step in self.steps)

    def replica(self) -> Graph:
        options: dict[str, Any] = {"arithmetic": self.arithmetic, "inference": self.is_inference}
        # A plugin may since have taken one of its types' names.
        kinds = iter([type(step.layer) for step in self.steps])
        net = Net(*self._source, self.device, self.seed, self.real, lambda spec, fork: next(kinds), **options)
        for step, original in zip(net.steps, self.steps, strict=True):
            for blob, given in zip(step.parameters, original.parameters, strict=True):
                blob.storage = given.storage
        return net

    def reseed(self, seed: int) -> None:
        """Changes the seed of the data's order and of the passes' random numbers. `seek` must follow."""
        changes, self.seed = seed != self.seed, seed
        for step in self.steps:
            step.layer.seed = seed
            if changes and isinstance(step.layer, FileSource):  # it took the old seed when it opened its files
                step.layer.setup(step.bottoms, step.tops)

    def begin_pass(self, start: int = 0, stop: int | None = None) -> None:
        """Chooses the random numbers. The parts of one pass share them, and a part that is repeated draws afresh."""
        drawing: set[Step] = {s for s in self._random_steps if start <= s.index and (stop is None or s.index < stop)}
        if start == 0:
            self._set_key(self.batch)
            self.batch, self._redraws, self._drawn = self.batch + 1, 0, drawing
        elif self.batch and self._drawn.isdisjoint(drawing):
            self._drawn |= drawing
        else:
            self._redraws, self._drawn = self._redraws + 1, drawing
            self._set_key(self.batch + (self._redraws << REDRAW_BIT))

    def _set_key(self, draw: int) -> None:
        if self.needs_key:
            self.key.write(key_array(self.seed, draw))

    def forward(
        self,
        start: int = 0,
        stop: int | None = None,
        keep: frozenset[Variable] | None = None,
        wanted: Collection[Blob] | None = None,
    ) -> None:
        """With the blobs that are `wanted` for sure, the others may be computed only if they are read."""
        batch = self.batch
        try:
            self.begin_pass(start, stop)
            if wanted is None or self.runs_by_layer:
                self._forward(start, stop, keep)
            else:
                self._forward_for_script(start, stop, wanted)
        except BaseException as error:
            if start == 0:
                self.realign_sources(batch if is_interruption(error) else None)
            raise

    def realign_sources(self, batch: int | None = None) -> None:
        """After a pass that only some sources took part in: all go back to its batch, or else all pass over it."""
        if batch is not None:
            self.seek(batch)
        for step in self.steps:
            if isinstance(step, HostStep) and (isinstance(step.layer, FileSource) or step.layer.reads_by_batch):
                step.layer.seek(self.batch)

    def _forward(self, start: int, stop: int | None, keep: frozenset[Variable] | None) -> None:
        if keep is not None or not self.runs_by_layer:
            self.continue_forward(start, stop, keep)
            return
        for step in self.steps[start:stop]:
            _call(self.callbacks.before_forward, step)
            self.continue_forward(step.index, step.index + 1)
            if self.debug_info:
                debug.log_forward(step)
            _call(self.callbacks.after_forward, step)

    def _forward_for_script(self, start: int, stop: int | None, wanted: Collection[Blob]) -> None:
        if (start, stop) not in self._usage:
            self._usage[start, stop] = BlobUsage(self.steps, start, stop, self.results)
        self._usage[start, stop].function(self, wanted)(self.device())
        self.weigh_losses()

    def continue_forward(self, start: int, stop: int | None, keep: frozenset[Variable] | None = None) -> None:
        self.forward_function(start, stop, keep)(self.device())
        self.weigh_losses()

    def backward(self, start: int = 0, stop: int | None = None) -> None:
        """Runs steps[start:stop] backward. Each differentiates its own last forward pass that kept every blob."""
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
        key = "backward", start, stop
        if key not in self.functions:
            steps = sources_first(step for step in self.steps[start:stop] if step.runs_backward and not step.is_input)
            operations = [Backward(step) for step in reversed(steps)]
            self.functions[key] = Function(operations, parameters_are_constant=True, fuse=self.fuse)
        self.functions[key](self.device())


def _rebuilt(
    plugins: dict[str, str],
    definition: Any,
    state: bytes,
    seed: int,
    options: dict[str, Any],
    weights: list[Array],
    carried: dict[tuple[int, str, Shape], Array],
    batch: int,
    device: Device,
) -> Net:
    import_types(plugins)
    definition = dataclasses.replace(definition, net=pb.NetParameter.FromString(definition.net))
    net = Net(definition, pb.NetState.FromString(state), lambda: device, seed, device.real, **options)
    for variable, array in zip(net.parameters, weights, strict=True):
        variable.storage.write(array)
    for key, array in carried.items():
        net.carried.setdefault(key, Carried(Storage(net.real), Storage(net.real))).now.write(array)
    net.seek(batch)
    return net
