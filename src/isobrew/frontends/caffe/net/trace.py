"""Records layers' forward and backward passes, keeping track of which tensor each blob holds at each point."""

import bisect
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from isobrew.devices.base import Device
from isobrew.errors import error_context
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, IndexCheck
from isobrew.ir import primitives
from isobrew.ir.random import KEY_SHAPE
from isobrew.ir.tensor import SERIAL_NUMBERS, Shape, Tensor
from isobrew.runtime.function import Recorder, Recording
from isobrew.runtime.storage import Storage

from .step import Step

NO_TERM = -math.inf  # reported for a statistic that a pass leaves as it is


class Carried(NamedTuple):
    """A recurrent layer's state, and what it was before the last forward pass."""

    now: Storage
    before: Storage


class Trace(Recorder):
    def __init__(
        self, device: Device, key: Storage, carried: dict[tuple[int, str, Shape], Carried], repeats: bool = False
    ) -> None:
        """A trace that `repeats` goes over the last forward pass again, so it changes no statistic or state."""
        super().__init__(device)
        self.key, self._carried, self._repeats = key, carried, repeats
        self.current: dict[Storage, Tensor] = {}  # data and diffs of blobs, as far as they were written here
        self.gradients: dict[Storage, Tensor] = {}  # by the diff of each parameter
        self.shapes: dict[Blob, Shape] = {}
        self.calls: dict[Step, Call] = {}
        self.checks: list[tuple[Step, IndexCheck]] = []
        self.stand_ins: dict[Storage, Storage] = {}  # read in place of cells that have been overwritten since
        self.reports: dict[Step, dict[int, Storage]] = {}  # cells that get a layer's `Call.terms`
        self.marks: list[tuple[int, str]] = []
        self._reshaped: dict[tuple[Tensor, Shape], Tensor] = {}

    def read(self, cell: Storage, shape: Shape) -> Tensor:
        return super().read(self.stand_ins.get(cell, cell), shape)

    def held(self, cell: Storage, shape: Shape) -> Tensor:
        tensor = self.current.get(cell) or self.updates.get(cell) or self.read(cell, shape)
        if tensor.shape != shape and (tensor, shape) not in self._reshaped:
            self._reshaped[tensor, shape] = primitives.reshape(tensor, shape)
        return self._reshaped.get((tensor, shape), tensor)

    def data(self, blob: Blob) -> Tensor:
        shape = self.shapes[blob] if blob in self.shapes else self.assumed.setdefault(blob, blob.shape)
        return self.held(blob.storage, shape)

    def forward(self, step: Step, is_stored: Callable[[Blob], bool] = lambda top: False) -> None:
        """Records a layer. For a top that `is_stored`, later layers read the blob rather than compute it again."""
        layer = step.layer
        assert isinstance(layer, DeviceLayer)
        states: dict[str, tuple[Carried, Tensor]] = {}

        def carried(name: str, shape: Shape) -> Tensor:
            cells = self._carried.setdefault(
                (step.index, name, shape), Carried(Storage(self.key.dtype), Storage(self.key.dtype))
            )
            states[name] = cells, self.read(cells.before if self._repeats else cells.now, shape)
            return states[name][1]

        self.marks.append((next(SERIAL_NUMBERS), layer.name))
        with error_context(step.where):
            bottoms, params = [self.data(blob) for blob in step.bottoms], [self.data(blob) for blob in layer.blobs]
            call = self.calls[step] = Call(layer, bottoms, params, lambda: self.read(self.key, KEY_SHAPE), carried)
            tops = layer.forward(call)
        for top, tensor in zip(step.tops, tops, strict=False):
            self.shapes[top] = tensor.shape
            unchanged = layer.shares != "nothing" or (
                top in step.bottoms and tensor is bottoms[step.bottoms.index(top)]
            )
            if is_stored(top):
                tensor = self.current[top.storage] = Recorder.read(self, top.storage, tensor.shape)
            elif not unchanged:
                self.current[top.storage] = tensor
            call.tops.append(tensor)
        if not self._repeats:
            self.checks += [(step, check) for check in call.checks]
            for index, tensor in call.new_params.items():
                self.update(layer.blobs[index].storage, tensor)
            for index, cell in self.reports.get(step, {}).items():
                moves = index in call.terms
                self.update(cell, call.terms[index][1] if moves else primitives.full(params[index].shape, NO_TERM))
            for name, tensor in call.carry.items():
                self.update(states[name][0].before, states[name][1])
                self.update(states[name][0].now, tensor)

    def backward(self, steps: Iterable[Step], accumulate: bool = False) -> None:
        """Records the gradients of layers whose forward pass is recorded, last layer first.

        With `accumulate`, a parameter's sum starts from its diff, so its order is the same wherever the pass is cut.
        """
        for step in steps:
            if not step.runs_backward:
                continue
            layer, call = step.layer, self.calls[step]
            assert isinstance(layer, DeviceLayer)
            self.marks.append((next(SERIAL_NUMBERS), f"{layer.name} (backward)"))
            with error_context(step.where):
                top_diffs = [self.held(top.diff_storage, t.shape) for top, t in zip(step.tops, call.tops, strict=True)]
                found = layer.backward(call, *top_diffs)
            for blob, needed, gradient in zip(step.bottoms, step.bottom_needs_gradient, found, strict=False):
                if needed and gradient and layer.shares != "data and diff":
                    self.current[blob.diff_storage] = gradient
            for_params = found[len(step.bottoms) :]
            for blob, needed, gradient in zip(layer.blobs, step.param_needs_gradient, for_params, strict=False):
                if needed and gradient:
                    earlier = self.gradients.get(blob.diff_storage)
                    if accumulate and not earlier:
                        earlier = self.read(blob.diff_storage, blob.shape)
                    self.gradients[blob.diff_storage] = (
                        primitives.add(earlier, primitives.reshape(gradient, earlier.shape)) if earlier else gradient
                    )


class Pass(Recording):
    """A trace, compiled."""

    def __init__(self, trace: Trace, parameters_are_constant: bool = True, fuse: bool = True) -> None:
        # Only a position and a flag are kept of each check: its tensor would keep the whole trace alive.
        self.checks = [
            (step, check.bottom, check.limit, check.what, Storage(trace.key.dtype)) for step, check in trace.checks
        ]
        for (*_, cell), (_, check) in zip(self.checks, trace.checks, strict=True):
            trace.outputs[cell] = check.bad_index
        super().__init__(trace, parameters_are_constant, fuse)
        self._shapes, self._marks = list(trace.shapes.items()), trace.marks
        self._shapes_set_at: object = None

    def run(self) -> None:
        super().run()
        if self._shapes_set_at is not Blob.last_reshape:
            for blob, shape in self._shapes:
                blob.shape = shape
            self._shapes_set_at = Blob.last_reshape

    def label(self, serial: int) -> str:
        """The layer that recorded an operation."""
        return self._marks[max(bisect.bisect(self._marks, (serial, "")) - 1, 0)][1]
