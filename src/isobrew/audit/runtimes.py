"""What a model can be compared against: isobrew's other devices, and blobs that were saved anywhere."""

import abc
import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Sequence

from isobrew.errors import InputError, ModelWarning
from isobrew.ir.types import FLOAT32, Array

from .flow import Activation, Arrays, Flow, Inputs

MAX_NAMED = 5


class Runtime(abc.ABC):
    """Each run loads the model afresh."""

    name: str
    keeps_bits = False  # then any difference at all is a fault
    is_yardstick = False  # then it is isobrew that is measured against it

    @abc.abstractmethod
    def run(self) -> Arrays:
        """As many values as it can give."""

    def run_fused(self, wanted: Sequence[Activation]) -> Arrays:
        """These values, from a run that is optimized as it would be in use."""
        return {}


class OwnDevice(Runtime):
    def __init__(self, name: str, load: Callable[[], Flow], inputs: Inputs) -> None:
        self.name, self._load, self._inputs = name, load, inputs
        self.is_yardstick = name == "float64"
        self.keeps_bits = not self.is_yardstick

    def run(self) -> Arrays:
        return self._load().run(self._inputs)

    def run_fused(self, wanted: Sequence[Activation]) -> Arrays:
        return {} if self.is_yardstick else self._load().run_fused(self._inputs, wanted)


class Saved(Runtime):
    """One run from each file."""

    def __init__(self, flow: Flow, files: dict[str, dict[str, Array]]) -> None:
        self.name = ", ".join(files)
        self._runs = itertools.cycle([_match(flow, path, arrays) for path, arrays in files.items()])

    def run(self) -> Arrays:
        return next(self._runs)


def as_found(flow: Flow, value: Activation, array: Array) -> Array:
    """A copy of another runtime's array. Only a float32 value takes its own type: in others a cast may hide faults."""
    return array.astype(FLOAT32 if flow.dtype(value) == FLOAT32 else array.dtype)


def layer_names(flow: Flow) -> dict[str, list[Activation]]:
    """The tops of each layer whose name is its own."""
    counts = Counter(step.name for step in flow.steps)
    return {step.name: flow.writes[step.index] for step in flow.steps if counts[step.name] == 1}


def _match(flow: Flow, path: str, arrays: dict[str, Array]) -> Arrays:
    """A blob's name stands for its final value, unless the layer that writes that has an array under its own name."""
    layers = {name: tops[0] for name, tops in layer_names(flow).items() if tops}
    found = {layers[name]: array for name, array in arrays.items() if name in layers and name not in flow.final}
    # Flatten and the like share their bottom's storage, so in Caffe a later layer in place changes both blobs.
    writers = {top.storage: step for step in flow.steps if not step.is_view for top in step.outputs}
    for name in (name for name in arrays if name in flow.final):
        value = flow.final[name]
        if flow.maker(value).output_names[value.top] != name:
            continue  # a Split's copy
        if value in found:
            found.setdefault(next(each for each in flow.values if each.blob == name), arrays[name])
        elif writers.get(flow.net.variables[name].storage, flow.maker(value)).index <= value.step:
            found[value] = arrays[name]
    if found.keys() <= set(flow.inputs):
        examples = ", ".join(f'"{value.blob}"' for value in flow.outputs[:MAX_NAMED])
        raise InputError(f"{path}: it holds none of the net's results; name its arrays after blobs, such as {examples}")
    if strangers := [f'"{name}"' for name in arrays if name not in flow.final and name not in layers]:
        listed = ", ".join(strangers[:MAX_NAMED]) + ", ..." * (len(strangers) > MAX_NAMED)
        message = f"{path}: {len(strangers)} array(s) are named after no blob or layer, and are left out: {listed}"
        warnings.warn(message, ModelWarning, stacklevel=2)
    return {value: as_found(flow, value, array) for value, array in found.items()}
