"""Builds a net's layers and blobs from its definition, and works out their shapes. Nothing here runs a layer."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from isobrew.errors import ModelError, error_context, require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.formats.blobs import blob_to_array
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.formats.text import Definition
from isobrew.frontends.caffe.formats.unknown_names import listing, unknown_type
from isobrew.frontends.caffe.layers.base import MANY, DeviceLayer, HostLayer, Layer, Parameter
from isobrew.frontends.caffe.layers.fillers import fill
from isobrew.frontends.caffe.layers.origins import FORK_NAMES, Fork
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES
from isobrew.frontends.caffe.layers.sources.inputs import Input
from isobrew.frontends.graph import Graph
from isobrew.ir.random import KEY_TYPE, key_array, new_key
from isobrew.runtime.lazy import Lazy
from isobrew.runtime.storage import Storage

from .setup_log import SetupLog
from .step import CarriedStates, DeviceStep, HostStep, LayerStep, Learnable
from .wiring import Entry, insert_splits, select_layers

UNNAMED = "(automatic)"  # Caffe's name for a loss that has no top
LayerLookup = Callable[[Message, Fork | None], Callable[..., Layer]]  # from a layer's settings and its net's fork


def _check_count(what: str, given: int, allowed: tuple[int, int]) -> None:
    least, most = allowed
    wanted = f"{least}" if least == most else f"at least {least}" if most == MANY else f"{least} to {most}"
    require(least <= given <= most, f"it takes {wanted} {what}(s), but has {given}")


class NetBuilder:
    def __init__(
        self,
        graph: Graph,
        seed: int,
        key: Storage,
        carried: CarriedStates,
        layer_type: LayerLookup,
        setup_log: SetupLog,
    ) -> None:
        self._graph, self._seed, self._key, self._carried, self._layer_type = graph, seed, key, carried, layer_type
        self._log = setup_log
        self.steps: list[LayerStep] = []
        self.blobs: dict[str, Blob] = {}
        self.learnables: list[Learnable] = []
        self._shared: dict[str, tuple[Learnable, Message]] = {}
        self._occurrences: Counter[str] = Counter()  # of each layer name so far
        self._first_writers: dict[Storage, Layer] = {}

    def add_layers(self, definition: Definition, state: Message) -> None:
        """Also names the graph's inputs and outputs."""
        unread: set[str] = set()
        selected = select_layers(definition, state)
        self._refuse_unknown_types(definition, selected)
        self._log.begin(definition.net, state, (entry.spec for entry in selected))
        for entry in insert_splits(selected):
            with error_context(entry.where):
                self._add(entry, state.phase, FORK_NAMES.get(definition.fork))
            unread.difference_update(entry.spec.bottom)
            unread.update(entry.spec.top)
        self._graph.outputs += sorted(unread)

    def _refuse_unknown_types(self, definition: Definition, selected: list[Entry]) -> None:
        """If this net needs one, the error also lists those of the file's other phases."""

        def is_unknown(spec: Message) -> bool:
            try:
                if spec.type not in LAYER_TYPES:
                    self._layer_type(spec, None)  # isobrew.dnn has types of its own
            except ModelError:
                return True
            return False

        if any(is_unknown(entry.spec) for entry in selected):
            layers = ((index, spec) for index, spec in enumerate(definition.net.layer) if is_unknown(spec))
            raise listing([unknown_type(spec.type, definition.where(k), definition.lines[k]) for k, spec in layers])

    def _add(self, entry: Entry, phase: int, fork: Fork | None) -> None:
        spec = entry.spec
        layer = self._layer_type(spec, fork)(spec, phase, self._seed, self._occurrences[spec.name])
        layer.net_fork = fork
        self._occurrences[spec.name] += 1
        names = list(spec.top) or ([UNNAMED] if layer.is_loss else [])
        self._log.create(spec, names)
        _check_count("bottom", len(spec.bottom), layer.bottom_count)
        _check_count("top", len(names), layer.top_count)
        require(len(spec.propagate_down) in (0, len(spec.bottom)), "give propagate_down once for each bottom, or never")
        require(len(spec.loss_weight) in (0, len(names)), "give loss_weight once for each top, or never")
        bottoms = [self.blobs[name] for name in spec.bottom]
        kind = DeviceStep if isinstance(layer, DeviceLayer) else HostStep
        step: LayerStep = kind(len(self.steps), layer, entry.where, bottoms, names)
        step.origins = [self._first_writers[blob.storage] for blob in bottoms]
        for position, name in enumerate(names):
            if position < len(bottoms) and name == spec.bottom[position]:
                require(layer.works_in_place, f'a {spec.type} layer cannot work in place: rename its top "{name}"')
            else:
                require(
                    name not in self.blobs or name == UNNAMED,
                    f'its top "{name}" already exists; to work in place, a layer must be that blob\'s only reader',
                )
                self.blobs[name] = Blob((), self._graph.real)
                self.blobs[name].device = self._graph.device
            step.tops.append(self.blobs[name])
        step.loss_weights = list(spec.loss_weight) or [float(layer.is_loss and k == 0) for k in range(len(names))]
        step.is_input = isinstance(layer, Input)
        self._graph.inputs += names if step.is_input else []

        before = [blob.shape for blob in bottoms]
        if isinstance(step, DeviceStep):
            step.key, step.carried, step.layer.arithmetic = self._key, self._carried, self._graph.arithmetic
            parameters = step.layer.setup(*(blob.shape for blob in bottoms))
            layer.blobs = [self._parameter(step, k, parameter) for k, parameter in enumerate(parameters)]
            learns = [parameter.learns for parameter in parameters]
        else:
            assert isinstance(layer, HostLayer)
            layer.origins = step.origins
            layer.setup(bottoms, step.tops)
            step.reshape()  # a Python layer may add its parameters there
            learns = [True] * len(layer.blobs)
        self._register_parameters(step, learns)
        for top in step.tops if layer.shares != "nothing" else ():
            top.storage = bottoms[0].storage
            top.diff_storage = bottoms[0].diff_storage if layer.shares == "data and diff" else top.diff_storage
        for top in step.tops:
            self._first_writers.setdefault(top.storage, layer)
        if isinstance(step, DeviceStep):
            step.reshape()
        require(before == [blob.shape for blob in bottoms], "it changes the shape, so it cannot work in place")
        self._log.set_up(step, self.steps)
        self.steps.append(step)

    def _parameter(self, step: LayerStep, index: int, parameter: Parameter) -> Blob:
        """Filling waits until the values are needed: most are overwritten by a weights file first."""
        blob, filler = Blob(parameter.shape, self._graph.real, True, self._graph.parameter_changes), parameter.filler
        if isinstance(filler, float | int):
            filler = pb.FillerParameter(value=filler)
        key = new_key()
        values = fill(filler, parameter.shape, key, step.layer.stream("filler", index))
        if filler.type != "constant":
            seed = Storage(dtype=KEY_TYPE)
            seed.write(key_array(self._seed, 0))
            Lazy([values], {key.value: seed}, self._graph.device).promise([blob.storage])
        elif filler.value:
            blob.storage.write(np.broadcast_to(filler.value, parameter.shape))
        return blob

    def _register_parameters(self, step: LayerStep, learns: list[bool]) -> None:
        spec, blobs = step.layer.spec, step.layer.blobs
        require(len(spec.param) <= len(blobs), f"it has {len(spec.param)} param entries for {len(blobs)} parameters")
        require(len(spec.blobs) in (0, len(blobs)), f"it lists {len(spec.blobs)} blobs for {len(blobs)} parameters")
        for blob, listed in zip(blobs, spec.blobs, strict=False):
            array = blob_to_array(listed)
            require(array.size == blob.count, f"it lists a blob of shape {array.shape} where it needs {blob.shape}")
            blob.storage.write(array)
            if diff := listed.double_diff or listed.diff:
                require(len(diff) == blob.count, f"it lists a diff of {len(diff)} values where it needs {blob.count}")
                blob.diff_storage.write(np.array(diff))
        for index, blob in enumerate(blobs):
            blob.device = self._graph.device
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
