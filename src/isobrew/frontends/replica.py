"""A graph with the working memory for one call at a time."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from threading import get_ident
from typing import Any

import numpy as np

from isobrew.errors import Error, InputError, ModelError
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.locks import ProcessLock, cached_property
from isobrew.runtime.ports import Ports
from isobrew.runtime.repeated_call import RepeatedCall

from .graph import Container, Graph


class Replica:
    def __init__(self, net: Graph, outputs: Sequence[str], lock: ProcessLock) -> None:
        self.net, self.lock = net, lock
        self._inputs, self._outputs = ({name: net.variables[name] for name in each} for each in (net.inputs, outputs))
        self._keep = frozenset(self._outputs.values())
        # Hints, which an interruption or a fork may leave stale. Only the lock keeps calls apart.
        self.is_busy, self.last_user = False, 0
        self.has_run = False
        self.repeat: RepeatedCall | None = None
        self._calls = 0
        self._last_shapes: list[Shape] | None = None

    @cached_property
    def _ports(self) -> Ports | None:
        if any(isinstance(variable, Container) for variable in (*self._inputs.values(), *self._outputs.values())):
            return None
        writers = Counter(y.storage for step in self.net.steps if not step.is_input for y in step.outputs)
        return Ports.on(self.net.device(), self._inputs, self._outputs, writers)

    def call(self, arrays: Sequence[Any], given: Mapping[str, Any] | None = None) -> dict[str, Any] | None:
        """The arrays are in the order of the inputs, and have been converted from what was `given`.

        Without that they may be anything, and the result is None unless the last call can be repeated.
        """
        with self.lock.own():
            self._calls = call = self._calls + 1
            try:
                self.is_busy, self.last_user = True, get_ident()
                outputs = self.repeat(arrays) if self.repeat else None
                if outputs is None and given is not None:
                    outputs = self._call_in_full(dict(zip(self._inputs, arrays, strict=True)), given)
            finally:
                self.is_busy = False
            if self._calls != call:
                self.repeat = None
                raise Error(
                    f"{self.net.path} was called again within this call, by a Python layer or a signal's handler"
                )
            return outputs

    def _call_in_full(self, inputs: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        self.repeat, ports = None, self._ports
        outputs = ports.call(self._forward, inputs) if ports else self._call_with_copies(inputs, given)
        self.has_run = True
        if ports and (variant := self.net.forward_function(0, None, self._keep).sole_variant()):
            shapes = [array.shape for array in inputs.values()]
            if shapes == self._last_shapes:  # or else sizes that keep changing would each pay to prepare it
                self.repeat = RepeatedCall.of(variant, ports, self._inputs, self._outputs)
            self._last_shapes = shapes
        return outputs

    def _call_with_copies(self, inputs: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        device, tensors = self.net.device(), dict[str, Any]()
        for name, array in inputs.items():
            if isinstance(variable := self._inputs[name], Container):
                variable.value = array
            else:
                variable.reshape(*array.shape)
                variable.storage.send(device, tensors.setdefault(name, array))
        if all(isinstance(array, np.ndarray) for array in tensors.values()):
            self._forward(tensors)
            return {name: self._output(name, on_host=True) for name in self._outputs}
        with device.reading([given[name] for name in tensors]):
            self._forward(tensors)
            return {name: self._output(name, on_host=False) for name in self._outputs}

    def _output(self, name: str, on_host: bool) -> Any:
        y, device = self._outputs[name], self.net.device()
        if isinstance(y, Container):
            return [each.copy() for each in y.value] if isinstance(y.value, list) else copy.copy(y.value)
        return y.storage.copy(y.shape) if on_host else device.export(y.storage.place(device, y.shape)).reshape(y.shape)

    def _forward(self, inputs: Mapping[str, Array]) -> None:
        try:
            self.net.forward(keep=self._keep)
        except ModelError as error:
            shapes = ", ".join(f'"{name}" of shape {array.shape}' for name, array in inputs.items())
            raise InputError(f"the net cannot take {shapes}: {error}") from None
