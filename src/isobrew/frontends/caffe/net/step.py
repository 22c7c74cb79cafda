"""A layer in its place in a net: how Caffe's blobs, which are overwritten, meet values, which are written once."""

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from isobrew.errors import ModelError, error_context
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, HostLayer, Layer, Rule, pass_index
from isobrew.frontends.graph import Step
from isobrew.ir import primitives
from isobrew.ir.extent import fixed
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.nodes import values_read
from isobrew.ir.random import KEY_SHAPE, new_key
from isobrew.ir.scalar import Scalar, select
from isobrew.ir.tensor import SERIAL_NUMBERS, Shape, Tensor, Value
from isobrew.runtime.function import Operation
from isobrew.runtime.storage import Storage
from isobrew.runtime.tracer import Slot, Tracer
from isobrew.runtime.variable import Variable

NO_TERM = -math.inf  # reported for a statistic that a pass leaves as it is


@dataclass(eq=False)
class Learnable:
    """A parameter, once however many layers share it."""

    blob: Blob
    owner: str
    lr_mult: float
    decay_mult: float


class Carried(NamedTuple):
    """A recurrent layer's state, and what it was before the last forward pass."""

    now: Storage
    before: Storage


CarriedStates = dict[tuple[int, str, Shape], Carried]  # by the step's index, and the state's name and shape


class Held(NamedTuple):
    """A statistic as a solver's iteration found it, and that iteration's first pass and the one after its last."""

    value: Storage
    passes: Storage

    def read(self, tracer: Tracer, key: Tensor, latest: Tensor) -> Tensor:
        """A pass that a script runs between iterations gets the latest value."""

        def choose(index: Scalar, first: Scalar, stop: Scalar, held: Scalar, latest: Scalar) -> Scalar:
            return select((first <= index) & (index < stop), held, latest)

        passes, held = tracer.read(self.passes, (2,)), tracer.read(self.value, latest.shape)
        return primitives.map(choose, pass_index(key), passes.at(0, 0), passes.at(0, 1), held, latest)


class SavedCall(NamedTuple):
    """A layer's last forward pass, and where the values lie that its backward pass needs."""

    call: Call
    sources: Mapping[Value, Storage]


class LayerStep(Step):
    layer: Layer

    def __init__(self, index: int, layer: Layer, where: str, bottoms: list[Blob], top_names: list[str]) -> None:
        self.index, self.layer, self.traits, self.where = index, layer, layer, where
        self.name, self.type, self.input_names, self.output_names = layer.name, layer.type, layer.spec.bottom, top_names
        self.is_view = layer.shares != "nothing"
        self.bottoms = self.inputs = bottoms
        self.tops: list[Blob] = []
        self.outputs = self.tops
        self.loss_weights: list[float] = []
        self.learnables: list[Learnable] = []  # one for each of the layer's blobs
        self.origins: list[Layer] = []  # the first layer to write each bottom's storage
        self.is_random = False
        self.runs_backward = False
        self.bottom_needs_gradient: list[bool] = []
        self.param_needs_gradient: list[bool] = []

    @property
    def parameters(self) -> Sequence[Blob]:
        return self.layer.blobs

    def row_of(self, operand: int, position: int) -> int:
        if isinstance(self.layer, DeviceLayer) and operand == self.layer.padded_bottom:
            objects = self.inputs[operand]  # each starts with its row of the batch
            return int(objects.storage.peek(objects.shape).flat[position - position % objects.shape[-1]])
        return super().row_of(operand, position)

    def describe_row(self, operand: int, row: int) -> str | None:
        origin = self.origins[operand]
        return origin.describe_row(row) if isinstance(origin, HostLayer) else None


class DeviceStep(LayerStep):
    layer: DeviceLayer
    key: Storage  # the net's, for random numbers
    carried: CarriedStates  # the net's
    is_inference = False  # the net's

    def __init__(self, index: int, layer: Layer, where: str, bottoms: list[Blob], top_names: list[str]) -> None:
        super().__init__(index, layer, where, bottoms, top_names)
        self.saved: Slot[SavedCall] = Slot()
        self.decays: dict[int, float | Rule] = {}  # by index, of the parameters that are moving averages
        self.held: dict[int, Held] = {}  # by index, of those that move by a rule; a solver fills it
        self.projected: set[int] = set()  # the indices of the other parameters that a pass overwrites
        self.reports: dict[int, Storage] = {}  # by index, where each pass is to leave its term for such an average
        self.originals: dict[int, Storage] = {}  # by position, where each pass is to leave a bottom as it found it

    @property
    def is_pure(self) -> bool:
        return not (self.decays or self.projected)

    def output_shapes(self, inputs: Sequence[Shape], parameters: Sequence[Shape]) -> list[Shape]:
        return [top.shape for top in self._blank_tops(inputs, parameters)]

    def trace_alone(self, shape_of: Callable[[Variable], Shape]) -> Sequence[Tensor]:
        return self._blank_tops(list(map(shape_of, self.inputs)), list(map(shape_of, self.parameters)))

    def _blank_tops(self, inputs: Sequence[Shape], parameters: Sequence[Shape]) -> Sequence[Tensor]:
        def random_key() -> Tensor:
            draws.append(new_key())
            return draws[-1]

        draws: list[Tensor] = []
        bottoms, params = ([Value(shape).whole() for shape in shapes] for shapes in (inputs, parameters))
        call = Call(self.layer, bottoms, params, random_key, lambda _, shape: Value(shape).whole())
        tops = self.layer.forward(call)
        self.decays |= {index: decay for index, (decay, _) in call.terms.items()}
        self.projected |= call.new_params.keys() - call.terms.keys()
        self.is_random |= bool(draws) or any(map(callable, self.decays.values()))  # which reads the pass's index
        return tops

    def trace(self, tracer: Tracer) -> None:
        call, start = self.trace_forward(tracer)
        if tracer.keeps_all and self.runs_backward:
            tracer.new_slots[self.saved] = SavedCall(call, self._save(tracer, call, start))

    def trace_forward(self, tracer: Tracer) -> tuple[Call, int]:
        """Returns the call, and the serial number at which the layer's own values start."""
        tracer.label(self.name)
        call, start = self._call(tracer)
        for top, tensor in zip(self.tops, call.tops, strict=False):
            if self.is_view or any(
                top is blob and tensor is x for blob, x in zip(self.bottoms, call.bottoms, strict=True)
            ):
                tracer.new_shapes[top] = tensor.shape
            else:
                tracer.set(top, tensor)
        for check in call.checks:
            self.check_indices(tracer, check.bottom, check.bad_index, check.limit, check.what)
        for index, tensor in call.new_params.items():
            tracer.update(self.layer.blobs[index].storage, tensor)
        for index, storage in self.reports.items():
            moves = index in call.terms
            tracer.update(
                storage, call.terms[index][1] if moves else primitives.full(call.params[index].shape, NO_TERM)
            )
        for name, tensor in call.carry.items():
            state = self.carried[self.index, name, fixed(tensor.shape)]
            tracer.update(state.before, tracer.read(state.now, tensor.shape))
            tracer.update(state.now, tensor)
        for position, storage in self.originals.items():
            tracer.outputs[storage] = call.bottoms[position]
        return call, start

    @contextlib.contextmanager
    def _tracing(self, tracer: Tracer) -> Iterator[None]:
        """pycaffe's nets and a solver's learn their device only now, and float64 rounds no blocks."""
        arithmetic = self.layer.arithmetic
        self.layer.arithmetic = arithmetic.held_in(tracer.device.real)
        try:
            with error_context(self.where):
                yield
        finally:
            self.layer.arithmetic = arithmetic

    def _call(self, tracer: Tracer) -> tuple[Call, int]:
        # A saved call must keep neither this step nor the tracer, with its buffers, alive.
        reader, key, states, index = weakref.proxy(tracer), self.key, self.carried, self.index

        def carried(name: str, shape: Shape) -> Tensor:
            shape = fixed(shape)  # each shape has a state of its own
            state = states.setdefault((index, name, shape), Carried(Storage(key.real), Storage(key.real)))
            return reader.read(state.now, shape)  # type: ignore[no-any-return]

        with self._tracing(tracer):
            bottoms, params = [tracer.get(blob) for blob in self.bottoms], [tracer.get(b) for b in self.layer.blobs]
            keys = [tracer.read(key, KEY_SHAPE)] if self.is_random else []
            held = {k: each.read(tracer, keys[0], params[k]) for k, each in self.held.items()}
            call = Call(
                self.layer, bottoms, params, lambda: keys[0], carried, held=held, is_inference=self.is_inference
            )
            start = next(SERIAL_NUMBERS)
            call.tops += self.layer.forward(call)[: len(self.tops)]
        return call, start

    def _save(self, tracer: Tracer, call: Call, start: int) -> dict[Value, Storage]:
        """The one rule for working in place: backward reads saved values, never blobs, so nothing can overwrite them.

        As in Caffe, the parameters and a loss's class labels are read as they stand then.
        """
        has_labels = self.layer.labels is not None
        boundary = start if has_labels else next(SERIAL_NUMBERS)  # what follows from the labels is computed again
        try:
            gradients = self._gradients(tracer, call, [Value(top.shape).whole() for top in call.tops])
        except ModelError:  # for a backward pass to raise, if one comes
            return {}
        live = {call.bottoms[self.layer.labels].value} if self.layer.labels is not None else set()
        sources, seen, waiting = {}, set(), [tensor.value for _, tensor in gradients]
        while waiting:
            if (value := waiting.pop()) in seen:
                continue
            seen.add(value)
            if value.serial > boundary:
                waiting += values_read(value.node) if value.node else ()
            elif (given := tracer.inputs.get(value)) and (given.storage.changes or value in live):
                sources[value] = given.storage
            else:
                sources[value] = tracer.save(value)
        return sources

    def _gradients(self, tracer: Tracer, call: Call, top_diffs: Sequence[Tensor]) -> list[tuple[int, Tensor]]:
        """Those that the net needs, by position among the bottoms and then the parameters."""
        passes_down = self.layer.shares != "data and diff"
        needs = [*(passes_down and needed for needed in self.bottom_needs_gradient), *self.param_needs_gradient]
        with self._tracing(tracer):
            found = self.layer.backward(call, *top_diffs)
        return [(k, tensor) for k, (needed, tensor) in enumerate(zip(needs, found, strict=False)) if needed and tensor]

    def trace_backward(self, tracer: Tracer, call: Call, sums: dict[Storage, Tensor] | None = None) -> None:
        """Adds each parameter's gradient to its entry in `sums`, or without those to its diff."""
        tracer.label(f"{self.name} (backward)")
        diffs = [tracer.latest(top.diff_storage, y.shape) for top, y in zip(self.tops, call.tops, strict=True)]
        for position, gradient in self._gradients(tracer, call, diffs):
            blob = (*self.bottoms, *self.layer.blobs)[position]
            if position < len(self.bottoms):
                tracer.written[blob.diff_storage] = gradient
            elif sums is None:
                tracer.update(blob.diff_storage, _plus(tracer.latest(blob.diff_storage, blob.shape), gradient))
            else:
                earlier = sums.get(blob.diff_storage)
                sums[blob.diff_storage] = _plus(earlier, gradient) if earlier else gradient

    def trace_saved_backward(self, tracer: Tracer) -> None:
        if saved := tracer.assume(self.saved):
            for value, storage in saved.sources.items():
                tracer.bind(value, storage)
            call = saved.call
        else:  # no forward pass has run, so the caller has filled the blobs
            call = self._call(tracer)[0]
            stored = [tracer.get(top) for top in self.tops]
            call.tops[:] = [x if x.shape == y.shape else y for x, y in zip(stored, call.tops, strict=True)]
        self.trace_backward(tracer, call)


def _plus(total: Tensor, term: Tensor) -> Tensor:
    return primitives.add(total, primitives.reshape(term, total.shape))


class HostStep(LayerStep):
    layer: HostLayer
    on_host = True
    _saved: tuple[list[Blob], list[Blob]] | None = None  # the bottoms and tops of the last forward pass

    @property
    def is_pure(self) -> bool:
        return self.layer.is_pure

    def reshape(self) -> None:
        self.layer.reshape(self.bottoms, self.tops)

    def call(self, keeps_all: bool) -> None:
        with error_context(self.where), default_float_mode():
            saves = keeps_all and self.runs_backward
            overwritten = {blob: _copy(blob) for blob in self.bottoms if saves and blob in self.tops}
            self.layer.reshape(self.bottoms, self.tops)
            self.layer.forward(self.bottoms, self.tops)
            if saves:
                self._saved = [overwritten.get(b) or _copy(b) for b in self.bottoms], [_copy(top) for top in self.tops]

    def call_backward(self) -> None:
        bottoms, tops = self._saved or (self.bottoms, self.tops)
        with error_context(self.where):
            self.layer.backward(tops, self.bottom_needs_gradient, bottoms)


def _copy(blob: Blob) -> Blob:
    """A blob with a copy of the data, and the very same diff."""
    copy = Blob(blob.shape, blob.storage.real)
    copy.storage.write(blob.storage.peek(blob.shape))
    copy.diff_storage, copy.device = blob.diff_storage, blob.device
    return copy


class Backward(Operation):
    def __init__(self, step: LayerStep) -> None:
        self.step, self.name, self.on_host = step, f"{step.name} (backward)", step.on_host

    def trace(self, tracer: Tracer) -> None:
        assert isinstance(self.step, DeviceStep)
        self.step.trace_saved_backward(tracer)

    def call(self, keeps_all: bool) -> None:
        assert isinstance(self.step, HostStep)
        self.step.call_backward()
