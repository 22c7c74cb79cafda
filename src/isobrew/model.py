"""`isobrew.load`: a net for inference that keeps only the outputs asked for."""

import pickle
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .devices import open_device
from .errors import InputError, ModelError, explaining_memory
from .files import StrPath
from .frontends.graph import Container, Graph
from .frontends.inputs import as_array, as_contents, converted
from .frontends.opening import open_net
from .frontends.replicas import Replicas
from .ir.float_mode import default_float_mode
from .ir.types import Array, DType
from .locks import ProcessLock, cached_property
from .version import __version__

if TYPE_CHECKING:
    from .frontends.onnx.file import Source

MAX_OVERRIDING = 4  # graphs kept for the sets of initializers that calls override
_NOT_PICKLED = "_net", "_replicas", "_lock", "_overriding"


class TensorType(NamedTuple):
    dtype: DType
    # An int for a fixed axis, and its name or None for a dynamic one. None if even the number of axes is open.
    shape: tuple[int | str | None, ...] | None


class Model:
    """A loaded net. Call it with arrays of any batch or image size. Made by `load`.

    On CUDA, arrays that are on that GPU already (DLPack) stay there, and the outputs are then CuPy arrays.
    """

    _recipe: bytes  # of a model that was unpickled, as is the version that pickled it
    _version: str

    def __init__(self, net: Graph, outputs: Sequence[str] | None = None, threads: int | None = None) -> None:
        self._net, self._lock = net, ProcessLock()
        self._path, self._device, self._threads = net.path, net.device().name, threads
        self._arithmetic = net.arithmetic.name
        self._declared = {name: net.variables[name].shape for name in net.inputs}
        self._outputs = tuple([outputs] if isinstance(outputs, str) else net.outputs if outputs is None else outputs)
        if not self._outputs:
            raise ModelError(f"{net.path} has no outputs: name the blobs to return")
        for name in self._outputs:
            if name not in net.variables:
                raise ModelError(f'{net.path} has no blob "{name}"; its outputs are {", ".join(net.outputs)}')
        self._types = {
            name: TensorType(net.variables[name].storage.held, net.stated_axes(name))
            for name in (*self._declared, *self._outputs)
        }

    @cached_property
    def _net(self) -> Graph:
        """Built when it is first used: an error while unpickling would hang a multiprocessing pool."""
        with self._lock.own():
            if "_net" not in vars(self):
                self._net = self._rebuilt()
                self._recipe = b""
        return self._net

    def _rebuilt(self) -> Graph:
        if self._version != __version__:
            raise ModelError(
                f"{self._path} was pickled by isobrew {self._version}, not {__version__}: load it from its files"
            )
        with default_float_mode():
            net: Graph = pickle.loads(self._recipe)(open_device(self._device, self._threads))
        return net

    @cached_property
    def _overriding(self) -> dict[frozenset[str], "Model"]:
        return {}

    @cached_property
    def _replicas(self) -> Replicas:
        return Replicas(self._net, self._outputs, self._lock)

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """Each input's name, and the shape that the definition gives it, with a guess for what ONNX leaves open."""
        with self._lock.own():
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
        return self._arithmetic

    @property
    def device(self) -> str:
        return self._device

    def __getstate__(self) -> dict[str, Any]:
        with self._lock.own():
            state = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
            if "_net" in vars(self):
                state |= {"_recipe": pickle.dumps(self._net.recipe(), pickle.HIGHEST_PROTOCOL), "_version": __version__}
            return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=ProcessLock())

    def __call__(self, /, *arrays: ArrayLike, **named: ArrayLike) -> dict[str, Array]:
        declared = self._declared
        try:
            if len(arrays) + len(named) != len(declared):
                return self._call_with_other_inputs(arrays, named)
            if (replica := self._replicas.choose()).repeat:
                in_order = (*map(named.get, declared),) if named else arrays
                if (outputs := replica.call(in_order)) is not None:
                    return outputs
            given = dict(zip(declared, arrays, strict=False)) | named if arrays else named
            if given.keys() != declared.keys():
                return self._call_with_other_inputs(arrays, named)
            outputs = replica.call([self._as_input(name, given[name]) for name in declared], given)
        except MemoryError:
            with explaining_memory():  # entering it would be a tenth of a small model's call
                raise
        assert outputs is not None
        return outputs

    def _call_with_other_inputs(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Array]:
        """An ONNX model's optional input may be left out, and an initializer that it lists as an input may be given."""
        net, rest = self._net, list(self._declared)[len(arrays) :]
        optional = [name for name in rest if isinstance(x := net.variables[name], Container) and x.is_optional]
        absent: dict[str, Any] = {name: None for name in optional if name not in named}
        if absent:
            return self(*arrays, **named, **absent)
        if overridden := frozenset(net.overridable.keys() & named.keys()):
            with self._lock.own(), default_float_mode():
                models = self._overriding
                models[overridden] = other = models.pop(overridden, None) or self._overridden(overridden)
                if len(models) > MAX_OVERRIDING:
                    del models[next(iter(models))]
            return other(*arrays, **named)
        got = ", ".join([f"{len(arrays)} by position"] * bool(arrays) + list(named)) or "none"
        raise InputError(f"{net.path} takes the input(s) {', '.join(self._declared) or 'none'}, but got {got}")

    def _overridden(self, names: frozenset[str]) -> "Model":
        return Model(self._net.overriding(names), self._outputs, self._threads)

    def _as_input(self, name: str, given: ArrayLike) -> Any:
        # Kernels evict the interpreter from the CPU's cache, so each skipped check saves microseconds.
        if type(variable := self._net.variables[name]) is Container:
            return as_contents(given, variable, name)
        is_ready = type(given) is np.ndarray and given.dtype == variable.storage.held
        array: Any = given if is_ready else self._converted(name, given)
        if (declared := self._declared[name]) and array.ndim != len(declared):
            raise InputError(
                f'input "{name}" has shape {array.shape}, but must have {len(declared)} axes, like {self.inputs[name]}'
            )
        return array

    @default_float_mode()
    def _converted(self, name: str, given: ArrayLike) -> Any:
        held = self._net.variables[name].storage.held
        borrowed = self._net.device().borrow(given, lambda array: converted(array, held, name))
        return as_array(given, held, name) if borrowed is None else borrowed


def load(
    model: "Source",
    weights: StrPath | None = None,
    *,
    device: str | None = None,
    threads: int | None = None,
    outputs: Sequence[str] | None = None,
    allow_python: bool = False,
    arithmetic: str | None = None,
) -> Model:
    """Loads a prototxt in the TEST phase, or an ONNX model: its file, its bytes or a ModelProto.

    Without `weights`, a prototxt's parameters come from their fillers with seed 0. `device`, `threads` and `arithmetic`
    default to ISOBREW_DEVICE, ISOBREW_THREADS and ISOBREW_ARITHMETIC. `outputs` names the blobs to return, by default
    the net's own outputs.
    Python layers import and run the modules that they name, so they are refused without `allow_python`.
    """
    opened = open_device(None if device is None else str(device), threads)  # so that 0 is not taken for the default
    name = None if arithmetic is None else str(arithmetic)
    return Model(open_net(model, weights, opened, allow_python=allow_python, arithmetic=name), outputs, threads)
