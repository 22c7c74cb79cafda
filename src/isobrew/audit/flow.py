"""A net seen as layers that each write new values, so that working in place hides nothing."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from isobrew.errors import InputError, ModelError
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.net.step import LayerStep
from isobrew.frontends.graph import Container, Graph, Step
from isobrew.ir.random import host_words, stream_of
from isobrew.ir.types import Array, DType
from isobrew.runtime.variable import Variable


class Activation(NamedTuple):
    """A blob as one layer leaves it. It means the same in every net that is opened from the same files."""

    step: int
    top: int
    blob: str


Arrays: TypeAlias = dict[Activation, Array]
Inputs: TypeAlias = dict[str, Array]


def contents(blob: Variable) -> Array:
    """Of a sequence or an optional, all its numbers in a row."""
    if isinstance(blob, Container):
        arrays = blob.value if isinstance(blob.value, list) else [] if blob.value is None else [blob.value]
        return np.concatenate([np.zeros(0, blob.storage.held), *arrays], axis=None)
    return blob.storage.copy(blob.shape)


def parameters(step: Step) -> list[Array]:
    return [blob.storage.peek(blob.shape) for blob in step.parameters]


def layer_spec(step: Step) -> Message:
    """The LayerParameter of a step of a Caffe net."""
    assert isinstance(step, LayerStep)
    return step.layer.spec


class Flow:
    """Split layers are left out: their readers read the value that was split."""

    def __init__(self, net: Graph) -> None:
        self.net, self.steps = net, [step for step in net.steps if step.type != "Split"]
        net.guess_shapes()
        self.declared = {name: net.variables[name].shape for name in net.inputs}
        self.reads: dict[int, list[Activation]] = {}
        self.writes: dict[int, list[Activation]] = {}
        held: dict[Variable, Activation] = {}
        for step in net.steps:
            self.reads[step.index] = [held[blob] for blob in step.inputs]
            if step.type == "Split":
                held.update(dict.fromkeys(step.outputs, held[step.inputs[0]]))
            else:
                self.writes[step.index] = [
                    Activation(step.index, top, name) for top, name in enumerate(step.output_names)
                ]
                held.update(zip(step.outputs, self.writes[step.index], strict=True))
        self.values = [value for values in self.writes.values() for value in values]
        self.inputs = [value for value in self.values if self.maker(value).is_input]
        self.final = {name: held[blob] for name, blob in net.variables.items() if blob in held}
        self.outputs = list(dict.fromkeys(self.final[name] for name in net.outputs))

    def maker(self, value: Activation) -> Step:
        return self.net.steps[value.step]

    def dtype(self, value: Activation) -> DType:
        return self.maker(value).outputs[value.top].storage.dtype

    def behind(
        self, values: Collection[Activation], known: Collection[Activation]
    ) -> tuple[list[Step], list[Activation]]:
        """The layers that compute these values from the nearest known ones, and those known ones."""
        indices, sources = {value.step for value in values}, set()
        waiting = [read for index in indices for read in self.reads[index]]
        while waiting:
            if (value := waiting.pop()) in known:
                sources.add(value)
            elif value.step not in indices:
                indices.add(value.step)
                waiting += self.reads[value.step]
        return [self.net.steps[index] for index in sorted(indices)], sorted(sources)

    def seeded_inputs(self, seed: int) -> Inputs:
        """Odd multiples of 2^-24 between -1 and 1. Stored fingerprints depend on these numbers, so they never change.

        An input of bytes gets any byte, and one of other whole numbers gets zeros, which are valid as indices.
        """
        return {name: self.seeded_input(seed, name, self.net.variables[name].storage.dtype) for name in self.declared}

    def seeded_input(self, seed: int, name: str, dtype: DType) -> Array:
        shape = self.declared[name]
        words = host_words(seed, stream_of("audit input", name), 0, math.prod(shape))[0]
        numbers = ((words >> 7) | 1) * 2.0**-24 - 1 if dtype.kind == "f" else (words >> 24) * (dtype == np.uint8)
        return np.asarray(numbers, dtype).reshape(shape)

    def feed(self, inputs: Inputs) -> None:
        """Starts the net's first pass, whatever has run before."""
        self.net.require_tensors(inputs, "an audit")
        for name, array in inputs.items():
            self._put(self.net.variables[name], array)
        self.net.restart()
        try:
            self.net.begin_pass()
            self.net.reshape()
        except ModelError as error:
            shapes = ", ".join(f'"{name}" of shape {array.shape}' for name, array in inputs.items())
            raise InputError(f"the net cannot take {shapes}: {error}") from None

    def walk(self, inputs: Inputs) -> Iterator[tuple[Step, Arrays]]:
        """Runs the layers one at a time, with nothing fused."""
        self.feed(inputs)
        for step in self.net.steps:
            self.net.continue_forward(step.index, step.index + 1)
            if step.index in self.writes:
                yield step, dict(zip(self.writes[step.index], map(contents, step.outputs), strict=True))

    def run(self, inputs: Inputs) -> Arrays:
        return {value: array for _, written in self.walk(inputs) for value, array in written.items()}

    def run_fused(self, inputs: Inputs, wanted: Collection[Activation]) -> Arrays:
        """As `isobrew.load` runs it. Only a blob's final value can be had this way."""
        self.feed(inputs)
        blobs = {value: self.maker(value).outputs[value.top] for value in wanted}
        self.net.continue_forward(0, None, frozenset(blobs.values()))
        return {value: contents(blob) for value, blob in blobs.items()}

    def apply(self, step: Step, bottoms: Sequence[Array]) -> list[Array]:
        """What one layer makes of these arrays."""
        for blob, array in zip(step.inputs, bottoms, strict=True):
            self._put(blob, array)
        self.net.forget_state()
        self.net.continue_forward(step.index, step.index + 1)
        return [contents(blob) for blob in step.outputs]

    @staticmethod
    def _put(blob: Variable, array: Array) -> None:
        blob.reshape(*array.shape)
        blob.storage.write(array)
