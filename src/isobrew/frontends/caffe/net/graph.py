"""Builds a net's layers and blobs from its definition, and works out their shapes. Nothing here runs a layer."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from isobrew.devices.base import Device
from isobrew.errors import ModelError, error_context, require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.formats.blobs import blob_to_array
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.formats.text import Definition
from isobrew.frontends.caffe.layers.base import MANY, Call, DeviceLayer, HostLayer, Layer, Parameter, layer_class
from isobrew.frontends.caffe.layers.fillers import fill
from isobrew.ir.random import KEY_SHAPE, key_array
from isobrew.ir.tensor import Shape, Tensor, Value
from isobrew.plan.program import Program
from isobrew.runtime.storage import Storage

from .step import Learnable, Step, mark_backward
from .wiring import Entry, insert_splits, select_layers

UNNAMED = "(automatic)"  # Caffe's name for a loss that has no top


def _check_count(what: str, given: int, allowed: tuple[int, int]) -> None:
    least, most = allowed
    wanted = f"{least}" if least == most else f"at least {least}" if most == MANY else f"{least} to {most}"
    require(least <= given <= most, f"it takes {wanted} {what}(s), but has {given}")


class Graph:
    def __init__(
        self,
        definition: Definition,
        state: Message,
        device: Callable[[], Device],
        seed: int,
        dtype: type[np.floating[Any]] = np.float32,
    ) -> None:
        """`device` is asked before each use, since pycaffe lets a script switch at any time."""
        self.name: str = definition.net.name
        self.path, self.phase, self.device, self.seed, self.dtype = definition.path, state.phase, device, seed, dtype
        self.debug_info: bool = definition.net.debug_info
        self.steps: list[Step] = []
        self.blobs: dict[str, Blob] = {}
        self.inputs: list[str] = []
        self.integer_dtypes: dict[str, np.dtype[Any]] = {}  # of blobs whose floats stand for integers or booleans
        self.learnables: list[Learnable] = []
        self._shared: dict[str, tuple[Learnable, Message]] = {}
        self._namesakes: Counter[str] = Counter()
        self._shaped_for: dict[Step, tuple[list[Shape], list[Shape]]] = {}
        self._weighted_for: dict[Blob, Shape] = {}
        self.outputs = self._build(definition, state)
        self.losses = [
            (top, w) for step in self.steps for top, w in zip(step.tops, step.loss_weights, strict=True) if w
        ]
        # The backward pass of a layer that works in place writes over its own loss weight.
        self._overwritten = {top for step in self.steps for top in step.tops if top in step.bottoms}
        self.results = frozenset([*(self.blobs[name] for name in self.outputs), *(blob for blob, _ in self.losses)])
        mark_backward(self.steps, definition.net.force_backward)
        self.weigh_losses()

    def reshape(self, steps: Iterable[Step] | None = None) -> None:
        """Passes the inputs' shapes through the net."""
        for step in self.steps if steps is None else steps:
            with error_context(step.where):
                self._shape(step)
        self.weigh_losses()

    def weigh_losses(self) -> None:
        """A loss's diff holds its weight, which starts the backward pass."""
        for blob, weight in self.losses:
            if self._weighted_for.get(blob) != blob.shape or blob in self._overwritten:
                blob.diff_storage.write(np.full(blob.shape, weight, self.dtype))
                self._weighted_for[blob] = blob.shape

    def _build(self, definition: Definition, state: Message) -> list[str]:
        """Adds the steps, and returns the names of the outputs."""
        unread: set[str] = set()
        for entry in insert_splits(select_layers(definition, state)):
            with error_context(entry.where):
                self._add(entry)
            unread.difference_update(entry.spec.bottom)
            unread.update(entry.spec.top)
        return sorted(unread)

    def _new_layer(self, spec: Message) -> Layer:
        return layer_class(spec.type)(spec, self.phase, self.seed, self._namesakes[spec.name])

    def _add(self, entry: Entry) -> None:
        spec = entry.spec
        layer = self._new_layer(spec)
        self._namesakes[spec.name] += 1
        names = list(spec.top) or ([UNNAMED] if layer.is_loss else [])
        _check_count("bottom", len(spec.bottom), layer.bottom_count)
        _check_count("top", len(names), layer.top_count)
        require(len(spec.propagate_down) in (0, len(spec.bottom)), "give propagate_down once for each bottom, or never")
        require(len(spec.loss_weight) in (0, len(names)), "give loss_weight once for each top, or never")
        bottoms = [self.blobs[name] for name in spec.bottom]
        step = Step(len(self.steps), layer, entry.where, bottoms, [], names)
        for position, name in enumerate(names):
            if position < len(bottoms) and name == spec.bottom[position]:
                require(layer.works_in_place, f'a {spec.type} layer cannot work in place: rename its top "{name}"')
            else:
                require(
                    name not in self.blobs or name == UNNAMED,
                    f'its top "{name}" already exists; to work in place, a layer must be that blob\'s only reader',
                )
                self.blobs[name] = Blob((), self.dtype)
            step.tops.append(self.blobs[name])
        step.loss_weights = list(spec.loss_weight) or [float(layer.is_loss and k == 0) for k in range(len(names))]
        self.inputs += names if spec.type == "Input" else []

        if isinstance(layer, DeviceLayer):
            parameters = layer.setup(*(blob.shape for blob in bottoms))
            layer.blobs = [self._parameter(step, k, parameter) for k, parameter in enumerate(parameters)]
            learns = [parameter.learns for parameter in parameters]
        else:
            assert isinstance(layer, HostLayer)
            layer.setup(bottoms, step.tops)
            learns = [True] * len(layer.blobs)
        self._register_parameters(step, learns)
        for top in step.tops if layer.shares != "nothing" else ():
            top.storage = bottoms[0].storage
            top.diff_storage = bottoms[0].diff_storage if layer.shares == "data and diff" else top.diff_storage
        before = [blob.shape for blob in bottoms]
        self._shape(step)
        require(before == [blob.shape for blob in bottoms], "it changes the shape, so it cannot work in place")
        self.steps.append(step)

    def _parameter(self, step: Step, index: int, parameter: Parameter) -> Blob:
        """Filling waits until the values are needed: most are overwritten by a weights file first."""
        blob, filler = Blob(parameter.shape, self.dtype, is_parameter=True), parameter.filler
        if isinstance(filler, float | int):
            filler = pb.FillerParameter(value=filler)
        key = Value(KEY_SHAPE)
        values = fill(filler, parameter.shape, key.whole(), step.layer.stream("filler", index))
        if filler.type != "constant":
            blob.storage.defer(functools.partial(_fill, blob.storage, values, key, self.seed, self.device))
        elif filler.value:
            blob.storage.write(np.broadcast_to(filler.value, parameter.shape))
        return blob

    def _register_parameters(self, step: Step, learns: list[bool]) -> None:
        spec, blobs = step.layer.spec, step.layer.blobs
        require(len(spec.param) <= len(blobs), f"it has {len(spec.param)} param entries for {len(blobs)} parameters")
        require(len(spec.blobs) in (0, len(blobs)), f"it lists {len(spec.blobs)} blobs for {len(blobs)} parameters")
        for blob, listed in zip(blobs, spec.blobs, strict=False):
            array = blob_to_array(listed)
            require(array.size == blob.count, f"it lists a blob of shape {array.shape} where it needs {blob.shape}")
            blob.storage.write(array)
        for index, blob in enumerate(blobs):
            settings = spec.param[index] if index < len(spec.param) else pb.ParamSpec()
            if settings.name in self._shared:
                learnable = self._share(blob, settings)
            else:
                rates = (settings.lr_mult, settings.decay_mult) if learns[index] else (0.0, 0.0)
                learnable = Learnable(blob, spec.name, *rates)
                self.learnables.append(learnable)
                if settings.name:
                    self._shared[settings.name] = learnable, pb.ParamSpec.FromString(settings.SerializeToString())
            step.learnables.append(learnable)
            step.param_needs_gradient.append(learns[index] and settings.lr_mult != 0)

    def _share(self, blob: Blob, settings: Message) -> Learnable:
        learnable, agreed = self._shared[settings.name]
        first, loose = learnable.blob, settings.share_mode == pb.ParamSpec.PERMISSIVE
        sharing = f'it shares the parameter "{settings.name}" with layer "{learnable.owner}"'
        if not (math.prod(blob.shape) == first.count if loose else blob.shape == first.shape):
            raise ModelError(f"{sharing}, but needs shape {blob.shape} where that has {first.shape}")
        for rate in "lr_mult", "decay_mult":
            if settings.HasField(rate):
                value = getattr(settings, rate)
                require(not agreed.HasField(rate) or getattr(agreed, rate) == value, f"{sharing}, but not its {rate}")
                setattr(agreed, rate, value)
                setattr(learnable, rate, value)
        blob.storage, blob.diff_storage = first.storage, first.diff_storage
        return learnable

    def _shape(self, step: Step) -> None:
        layer = step.layer
        if isinstance(layer, HostLayer):
            layer.reshape(step.bottoms, step.tops)
            return
        assert isinstance(layer, DeviceLayer)
        shapes = [blob.shape for blob in (*step.bottoms, *layer.blobs)]
        if step not in self._shaped_for or self._shaped_for[step][0] != shapes:

            def random_key() -> Tensor:
                step.is_random = True
                return Value(KEY_SHAPE).whole()

            given = [Value(shape).whole() for shape in shapes]
            split = len(step.bottoms)
            call = Call(layer, given[:split], given[split:], random_key, lambda _, s: Value(s).whole())
            self._shaped_for[step] = shapes, [top.shape for top in layer.forward(call)]
        for top, shape in zip(step.tops, self._shaped_for[step][1], strict=False):
            top.shape = shape


def _fill(cell: Storage, values: Tensor, key: Value, seed: int, choose_device: Callable[[], Device]) -> None:
    device = choose_device()
    executable = device.compile(Program({key: device.upload(key_array(seed, 0))}, [values]))
    executable.run()
    cell.write(device.download(executable.outputs[0]))
