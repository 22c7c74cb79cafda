"""pycaffe's Net."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from isobrew.errors import InputError, ModelError
from isobrew.files import StrPath
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.core.user_blob import UserBlob as Blob
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import start_saving
from isobrew.frontends.caffe.layers.sources.memory import MemoryData
from isobrew.frontends.caffe.net import net as engine
from isobrew.frontends.caffe.net.weights import load_weights, save_weights, share_weights
from isobrew.ir.arithmetic import choose_arithmetic
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.types import Array

from ._mode import MODE
from ._structure import Structure
from ._workers import NCCL

LayerCallback = Callable[[int], object]


class Net(Structure):
    """`Net(network_file, phase, level=0, stages=None, weights=None)`, or `Net(network_file, weights, phase)`.

    Every named blob stays readable after a pass.
    """

    @default_float_mode()  # settings are rounded as they are parsed
    def __init__(
        self,
        network_file: StrPath,
        phase: int | StrPath,
        level: int | None = None,
        stages: Sequence[str] | None = None,
        weights: StrPath | None = None,
    ) -> None:
        if isinstance(phase, str | os.PathLike):
            if level is None:
                raise ModelError("give the phase after the weights: caffe.Net(network_file, weights, caffe.TEST)")
            weights, phase, level = phase, level, 0
        if isinstance(level, str | os.PathLike):
            raise ModelError("give the weights by name: caffe.Net(network_file, phase, weights=...)")
        if phase not in (pb.TRAIN, pb.TEST):
            raise ModelError(f"the phase must be caffe.TRAIN or caffe.TEST, not {phase!r}")
        definition = read_net(network_file, weights)
        state = pb.NetState(phase=phase, level=level or 0, stage=[*definition.net.state.stage, *(stages or ())])
        self._isobrew_net = engine.Net(
            definition, state, MODE.device, MODE.new_seed(), arithmetic=choose_arithmetic(), logs=True
        )
        start_saving(step.layer for step in self._isobrew_net.steps)
        if weights is not None:
            load_weights(self._isobrew_net, weights)

    def reshape(self) -> None:
        self._isobrew_net.reshape()

    def forward(
        self, /, blobs: Iterable[str] | None = None, start: str | None = None, end: str | None = None, **inputs: Array
    ) -> dict[str, Array]:
        """Runs the layers from `start` to `end`, both included. The next pass overwrites the arrays returned."""
        first, last = _index(self, start, 0), _index(self, end, len(self._isobrew_net.steps) - 1)
        wanted = _named(
            self, [*(self.outputs if end is None else self._isobrew_net.steps[last].output_names), *(blobs or ())]
        )
        if inputs and inputs.keys() != set(self.inputs):
            raise InputError(f"Input blob arguments do not match net inputs. They are: {', '.join(self.inputs)}")
        for name, array in inputs.items():
            self._isobrew_net.blobs[name].storage.write(_fitted(self, name, array, "Input"))
        self._isobrew_net.forward(first, last + 1, wanted=[blob._isobrew_blob for blob in wanted.values()])
        return {name: blob.data for name, blob in wanted.items()}

    def backward(
        self,
        /,
        diffs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **top_diffs: Array,
    ) -> dict[str, Array]:
        """Runs the layers from `start` down to `end`, both included, adding to the parameters' diffs."""
        last, first = _index(self, start, len(self._isobrew_net.steps) - 1), _index(self, end, 0)
        lowest = self.inputs if end is None else self._isobrew_net.steps[first].layer.spec.bottom
        wanted = _named(self, [*lowest, *(diffs or ())])
        if top_diffs and top_diffs.keys() != set(self.outputs):
            raise InputError(f"Top diff arguments do not match net outputs. They are: {', '.join(self.outputs)}")
        for name, array in top_diffs.items():
            self._isobrew_net.blobs[name].diff_storage.write(_fitted(self, name, array, "Diff"))
        self._isobrew_net.backward(first, last + 1)
        return {name: blob.diff for name, blob in wanted.items()}

    def forward_all(self, /, blobs: Iterable[str] | None = None, **inputs: ArrayLike) -> dict[str, Array]:
        """Runs any number of samples, batch by batch, and returns copies of the outputs and of `blobs`."""
        extra = list(blobs or ())
        passes = [_copies(self.forward(extra, None, None, **batch)) for batch in self._batch(inputs)]
        return _joined(self, passes, inputs)

    def forward_backward_all(
        self, /, blobs: Iterable[str] | None = None, diffs: Iterable[str] | None = None, **arrays: ArrayLike
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Like `forward_all`, and returns the inputs' diffs too. An array named after an output is its diff."""
        extra_blobs, extra_diffs, data, gradients = list(blobs or ()), list(diffs or ()), [], []
        for batch in self._batch(arrays):
            top_diffs = {name: batch.pop(name) for name in self.outputs if name in batch and name not in self.inputs}
            data.append(_copies(self.forward(extra_blobs, None, None, **batch)))
            gradients.append(_copies(self.backward(extra_diffs, None, None, **top_diffs)))
        return _joined(self, data, arrays), _joined(self, gradients, arrays)

    def before_forward(self, callback: LayerCallback) -> None:
        """Each of the four kinds of callback is given a layer's index. With any, layers run one by one."""
        self._isobrew_net.callbacks.before_forward.append(callback)

    def after_forward(self, callback: LayerCallback) -> None:
        self._isobrew_net.callbacks.after_forward.append(callback)

    def before_backward(self, callback: LayerCallback) -> None:
        self._isobrew_net.callbacks.before_backward.append(callback)

    def after_backward(self, callback: LayerCallback | NCCL) -> None:
        """An NCCL needs no calls: the solver's `layer_wise_reduce` decides whether its exchange overlaps."""
        if not isinstance(callback, NCCL):
            self._isobrew_net.callbacks.after_backward.append(callback)

    def set_input_arrays(self, data: Array, labels: Array) -> None:
        """Gives the MemoryData layer its rows. They are not copied, so later changes to them reach the net."""
        source = next((step.layer for step in self._isobrew_net.steps if isinstance(step.layer, MemoryData)), None)
        if source is None:
            raise ModelError(f"set_input_arrays needs a MemoryData layer, and {self._isobrew_net.path} has none")
        source.set_arrays(data, labels)

    _set_input_arrays = set_input_arrays

    def clear_param_diffs(self) -> None:
        for learnable in self._isobrew_net.learnables:
            learnable.blob.diff_storage.write(np.broadcast_to(0.0, learnable.blob.shape))

    def copy_from(self, weights: StrPath) -> None:
        """Copies parameters by layer name from a binary or HDF5 file. Layers that the net lacks are passed over."""
        load_weights(self._isobrew_net, weights)

    load_hdf5 = copy_from

    def share_with(self, other: Net) -> None:
        share_weights(self._isobrew_net, other._isobrew_net)

    def save(self, filename: StrPath) -> None:
        save_weights(self._isobrew_net, filename)

    def save_hdf5(self, filename: StrPath) -> None:
        save_weights(self._isobrew_net, filename, hdf5=True)

    def _forward(self, start: int, end: int) -> float:
        """Runs the layers of those indices, both included, and returns their weighted loss."""
        _check_span(self, start, end)
        self._isobrew_net.forward(start, end + 1, wanted=())
        weighted = (
            pair for s in self._isobrew_net.steps[start : end + 1] for pair in zip(s.tops, s.loss_weights, strict=True)
        )
        terms = (np.float32(weight) * top.storage.peek(top.shape).sum() for top, weight in weighted if weight)
        return float(sum(terms, np.float32(0)))  # with a Python number, NumPy 1 would go on in float64

    def _backward(self, start: int, end: int) -> None:
        _check_span(self, end, start)
        self._isobrew_net.backward(end, start + 1)

    def _batch(self, blobs: Mapping[str, ArrayLike]) -> Iterator[dict[str, Array]]:
        """The arrays in batches of the net's size, the last one filled up with zeros."""
        arrays, size = {name: np.atleast_1d(array) for name, array in blobs.items()}, _batch_size(self)
        lengths = {name: len(array) for name, array in arrays.items()}
        if len(set(lengths.values())) != 1 or not all(lengths.values()):
            raise InputError(f"give one or more samples, equally many for each input, not {lengths or 'none'}")
        for first in range(0, max(lengths.values()), size):
            rows = {name: array[first : first + size] for name, array in arrays.items()}
            yield {name: np.pad(x, [(0, size - len(x))] + [(0, 0)] * (x.ndim - 1)) for name, x in rows.items()}


def _copies(views: dict[str, Array]) -> dict[str, Array]:
    return {name: view.copy() for name, view in views.items()}


def around(net: engine.Net) -> Net:
    wrapper = Net.__new__(Net)
    wrapper._isobrew_net = net
    return wrapper


def _check_span(net: Net, lowest: int, highest: int) -> None:
    if lowest < 0 or highest >= len(net._isobrew_net.steps):
        raise InputError(
            f"the layers of {net._isobrew_net.path} are numbered from 0 to {len(net._isobrew_net.steps) - 1}"
        )


def _batch_size(net: Net) -> int:
    return (*(net.blobs[net.inputs[0]] if net.inputs else net._blobs[0]).shape, 1)[0]


def _joined(net: Net, passes: list[dict[str, Array]], given: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """A blob with a row for each sample loses the last batch's padding. Any other, such as a loss, stays whole."""
    samples = len(np.atleast_1d(next(iter(given.values()))))
    return {
        name: np.concatenate([np.atleast_1d(each[name]) for each in passes])[
            : samples if first.shape[:1] == (_batch_size(net),) else None
        ]
        for name, first in passes[0].items()
    }


def _index(net: Net, layer: str | None, default: int) -> int:
    if layer is not None and layer not in net._layer_names:
        raise InputError(f'{net._isobrew_net.path} has no layer "{layer}"')
    return default if layer is None else net._layer_names.index(layer)


def _named(net: Net, names: Iterable[str]) -> dict[str, Blob]:
    try:
        return {name: net.blobs[name] for name in names}
    except KeyError as error:
        raise InputError(f'{net._isobrew_net.path} has no blob "{error.args[0]}"') from None


def _fitted(net: Net, name: str, array: Array, role: str) -> Array:
    given, shape = np.shape(array), net._isobrew_net.blobs[name].shape
    if given == shape:
        return array
    problem = f'"{name}" has shape {shape} and was given shape {given}; to change it, reshape the blob first'
    if given[:1] != shape[:1]:
        raise InputError(f"{role} is not batch sized: {problem}")
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(f"the blob {problem}") from None
