"""`isobrew.load`: a net for inference that keeps only the outputs asked for."""

import importlib.util
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from isobrew.frontends.caffe.definitions import read_net

from .devices import open_device
from .devices.base import Device
from .errors import Error, InputError, ModelError, explaining_memory
from .extras import needs
from .files import StrPath
from .frontends.caffe.formats.schema import pb
from .frontends.caffe.net.net import Net
from .frontends.caffe.net.weights import load_weights
from .frontends.caffe.net.wiring import select_layers
from .frontends.graph import Graph
from .frontends.inputs import converted
from .ir.arithmetic import choose_arithmetic
from .ir.float_mode import default_float_mode
from .ir.types import Array, DType

EXACT_IN_FLOAT64 = 2**53


class TensorType(NamedTuple):
    dtype: DType
    # An int for a fixed axis, and its name or None for a dynamic one. None if even the number of axes is open.
    shape: tuple[int | str | None, ...] | None


def _tensor_types(net: Graph, names: Sequence[str]) -> dict[str, TensorType]:
    shapes: Mapping[str, tuple[int | str | None, ...]]
    if is_onnx(net.path):
        from .frontends.onnx.signature import stated_shapes

        shapes = stated_shapes(net.path)
    else:  # a prototxt gives only the sizes to start from
        shapes = {name: (None,) * len(net.variables[name].shape) for name in names}
    return {name: TensorType(net.variables[name].storage.held, shapes.get(name)) for name in names}


class Model:
    """A loaded net. Call it with arrays of any batch or image size. Made by `load`.

    On CUDA, arrays that are on that GPU already (DLPack) stay there, and the outputs are then CuPy arrays.
    """

    def __init__(self, net: Graph, outputs: Sequence[str] | None = None) -> None:
        self._net, self._lock = net, threading.Lock()
        self._declared = {name: net.variables[name].shape for name in net.inputs}
        self._outputs = tuple([outputs] if isinstance(outputs, str) else net.outputs if outputs is None else outputs)
        if not self._outputs:
            raise ModelError(f"{net.path} has no outputs: name the blobs to return")
        for name in self._outputs:
            if name not in net.variables:
                raise ModelError(f'{net.path} has no blob "{name}"; its outputs are {", ".join(net.outputs)}')
        self._keep = frozenset(net.variables[name] for name in self._outputs)
        self._types = _tensor_types(net, [*self._declared, *self._outputs])

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """Each input's name, and the shape that the definition gives it, with a guess for what ONNX leaves open."""
        with self._lock:
            return self._declared | self._net.guess_shapes()

    @property
    def outputs(self) -> tuple[str, ...]:
        return self._outputs

    @property
    def input_types(self) -> dict[str, TensorType]:
        """Each input's type, and its shape as the file states it."""
        return {name: self._types[name] for name in self._declared}

    @property
    def output_types(self) -> dict[str, TensorType]:
        return {name: self._types[name] for name in self._outputs}

    @property
    def arithmetic(self) -> str:
        return self._net.arithmetic.name

    @property
    def device(self) -> str:
        return self._net.device().name

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Model cannot be pickled or copied: call isobrew.load again where it is needed")

    @explaining_memory()
    def __call__(self, /, *arrays: ArrayLike, **named: ArrayLike) -> dict[str, Array]:
        net, given = self._net, dict(zip(self._declared, arrays, strict=False)) | named
        if len(arrays) + len(named) != len(self._declared) or given.keys() != self._declared.keys():
            got = ", ".join([f"{len(arrays)} by position"] * bool(arrays) + list(named)) or "none"
            raise InputError(f"{net.path} takes the input(s) {', '.join(self._declared) or 'none'}, but got {got}")
        inputs = {name: self._as_input(name, array) for name, array in given.items()}
        with self._lock:
            for name, array in inputs.items():
                net.variables[name].reshape(*array.shape)
                net.variables[name].storage.send(net.device(), array)
            try:
                net.forward(keep=self._keep)
            except ModelError as error:
                shapes = ", ".join(f'"{name}" of shape {array.shape}' for name, array in inputs.items())
                raise InputError(f"the net cannot take {shapes}: {error}") from None
            on_host = all(isinstance(array, np.ndarray) for array in inputs.values())
            return {name: self._output(name, on_host) for name in self._outputs}

    def _output(self, name: str, on_host: bool) -> Any:
        blob, device = self._net.variables[name], self._net.device()
        if on_host:
            return blob.storage.copy(blob.shape)
        return device.export(blob.storage.place(device, blob.shape)).reshape(blob.shape)

    def _as_input(self, name: str, given: ArrayLike) -> Any:
        # Kernels evict the interpreter from the CPU's cache, so each skipped check saves microseconds.
        is_ready = type(given) is np.ndarray and given.dtype == self._net.variables[name].storage.held
        array: Any = given if is_ready else self._converted(name, given)
        if (declared := self._declared[name]) and array.ndim != len(declared):
            raise InputError(
                f'input "{name}" has shape {array.shape}, but must have {len(declared)} axes, like {self.inputs[name]}'
            )
        return array

    @default_float_mode()
    def _converted(self, name: str, given: ArrayLike) -> Any:
        if isinstance(given, Mapping):
            raise InputError("give a dict of inputs as model(**inputs)")
        if isinstance(given, str | os.PathLike):
            raise InputError(f'input "{name}" must hold real numbers, not the name of a file')
        borrowed = self._net.device().borrow(given)
        try:
            array = np.asarray(given) if borrowed is None else borrowed
        except (TypeError, ValueError) as error:
            raise InputError(f'input "{name}" is not an array: {error}') from None
        if array.dtype.kind not in "biuf":
            raise InputError(f'input "{name}" must hold real numbers, not {array.dtype}')
        held = self._net.variables[name].storage.held
        if borrowed is not None:
            with borrowed.device:
                return converted(borrowed, held, name)
        # NumPy makes floats of a list that mixes signed and unsigned 64-bit integers, or integers and floats.
        is_list_of_floats = isinstance(given, list | tuple) and array.dtype.kind == "f"
        if is_list_of_floats and held.kind in "iu" and (abs(array) >= EXACT_IN_FLOAT64).any():
            array = np.asarray(given, object)
        return converted(array, held, name)


def is_onnx(model: StrPath) -> bool:
    return os.fspath(model).lower().endswith(".onnx")


@explaining_memory()
@default_float_mode()  # settings are rounded as they are parsed
def open_net(
    model: StrPath,
    weights: StrPath | None,
    device: Device,
    *,
    allow_python: bool = False,
    arithmetic: str | None = None,
) -> Graph:
    """A prototxt in the TEST phase, or an .onnx file, as a graph on that device."""
    chosen = choose_arithmetic(arithmetic)
    if is_onnx(model):
        if weights is not None:
            raise ModelError(f"{os.fspath(model)} holds its own weights, so {os.fspath(weights)} cannot be used")
        if not importlib.util.find_spec("onnx"):
            raise Error(needs("an .onnx file", "onnx"))
        from .frontends.onnx.graph import OnnxGraph

        return OnnxGraph(model, device, chosen)
    definition, state = read_net(model), pb.NetState(phase=pb.TEST)
    for spec, where in select_layers(definition, state):
        if spec.type == "Python" and not allow_python:
            raise ModelError(
                f'{where}: a Python layer runs the code of the module "{spec.python_param.module}"; '
                "if you trust it, pass --allow-python to the command, or allow_python=True to isobrew.load"
            )
    net = Net(definition, state, lambda: device, 0, device.real, arithmetic=chosen)
    if weights is not None:
        load_weights(net, weights)
    return net


def load(
    model: StrPath,
    weights: StrPath | None = None,
    *,
    device: str | None = None,
    threads: int | None = None,
    outputs: Sequence[str] | None = None,
    allow_python: bool = False,
    arithmetic: str | None = None,
) -> Model:
    """Loads a prototxt in the TEST phase, or an .onnx file.

    Without `weights`, a prototxt's parameters come from their fillers with seed 0. `device`, `threads` and `arithmetic`
    default to ISOBREW_DEVICE, ISOBREW_THREADS and ISOBREW_ARITHMETIC. `outputs` names the blobs to return, by default
    the net's own outputs.
    Python layers import and run the modules that they name, so they are refused without `allow_python`.
    """
    opened = open_device(None if device is None else str(device), threads)  # so that 0 is not taken for the default
    name = None if arithmetic is None else str(arithmetic)
    return Model(open_net(model, weights, opened, allow_python=allow_python, arithmetic=name), outputs)
