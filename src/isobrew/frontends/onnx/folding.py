"""Tensors that follow from constants and shapes, which the host works out when a graph is traced.

The reference device runs the operators' own rules, so a float has the bits that any device would give it.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from isobrew.devices import open_device
from isobrew.errors import error_context, require
from isobrew.ir.tensor import Shape, Tensor, Value
from isobrew.ir.types import Array
from isobrew.plan.program import Program

from .checking import CheckedModel
from .file import Type
from .operator import OPERATORS, NodeCall, OnnxNode

LARGEST_INT64 = float(2**63 - 1024)  # in float64; exporters write 2^63 - 1 for "up to the end"


def as_type(array: Array, dtype: Type) -> Array:
    """Floats of every width are float32."""
    with np.errstate(all="ignore"):
        if dtype.kind == "i" and array.dtype.kind == "f":
            array = np.clip(np.nan_to_num(array.astype(np.float64)), -LARGEST_INT64, LARGEST_INT64)
        return np.asarray(array, np.float32 if dtype.kind == "f" else dtype)


def _run(node: OnnxNode, known: Mapping[str, Array], shapes: Mapping[str, Shape]) -> list[Array]:
    device = open_device("reference" if node.result_type.kind == "f" else "float64")  # which holds whole numbers
    operands = {name: Value(known[name].shape if name in known else shapes[name]) for name in node.operands if name}
    found = OPERATORS[node.type].rule(NodeCall(node, {name: value.whole() for name, value in operands.items()}, known))
    if isinstance(found, np.ndarray):
        return [as_type(found, node.result_type)]
    inputs = {value: device.upload(known[name].astype(device.dtype)) for name, value in operands.items()}
    executable = device.compile(Program(inputs, [found] if isinstance(found, Tensor) else list(found)))
    executable.run()
    return [as_type(device.download(placed), node.result_type) for placed in executable.outputs]


class Folded:
    """Divides a model's nodes into those of the host and those that work on data (`on_device`)."""

    def __init__(self, model: CheckedModel) -> None:
        self.constants = {name: as_type(array, array.dtype) for name, array in model.constants.items()}
        self.on_device: list[OnnxNode] = []
        self.static_inputs = _static_inputs(model)
        self._given: dict[str, Array] = {}
        self._makers: dict[str, OnnxNode] = {}
        # For each tensor that may vary from one trace to the next: the variables whose shapes decide it.
        self._measured: dict[str, tuple[str, ...]] = dict.fromkeys(self.static_inputs, ())
        self._results: dict[OnnxNode, tuple[list[Shape], list[Array]]] = {}
        for node in model.nodes:
            if self.constants.keys() >= set(node.inputs):
                with error_context(node.where):
                    self.constants.update(zip(node.outputs, _run(node, self.constants, {}), strict=True))
            elif OPERATORS[node.type].reads_only_shapes or all(name in self for name in node.inputs):
                self._makers.update(dict.fromkeys(node.outputs, node))
                self._measured.update(dict.fromkeys(node.outputs, self.variables_behind(node.inputs)))
            else:
                self.on_device.append(node)

    def __contains__(self, name: str) -> bool:
        return name in self.constants or name in self._measured

    def variables_behind(self, names: Iterable[str]) -> tuple[str, ...]:
        """The variables among the names, and then those whose shapes the others follow from."""
        measured = (variable for name in names for variable in self._measured.get(name, ()))
        return tuple(dict.fromkeys([*(name for name in names if name not in self), *measured]))

    def give(self, static_inputs: dict[str, Array]) -> bool:
        """Takes the values of the static inputs, and says whether they have changed."""
        if all(name in self._given and np.array_equal(new, self._given[name]) for name, new in static_inputs.items()):
            return False
        self._given, self._results = static_inputs, {}
        return True

    def values(self, names: Iterable[str], shapes: Mapping[str, Shape]) -> dict[str, Array]:
        """Those of the tensors that the host knows, given the shapes of the variables behind them."""
        known: dict[str, Array] = {}
        stack = [name for name in names if name in self]
        while stack:
            name = stack[-1]
            if name in known:
                stack.pop()
            elif (node := self._makers.get(name)) is None:
                require(name in self.constants or name in self._given, f'the input "{name}" has no value yet')
                known[name] = self.constants[name] if name in self.constants else self._given[name]
            elif waiting := [given for given in node.inputs if given in self and given not in known]:
                stack += waiting
            else:
                key = [shapes[variable] for variable in self._measured[name]]
                if node not in self._results or self._results[node][0] != key:
                    with error_context(f'through node "{node.name}" ({node.type})'):
                        self._results[node] = key, _run(node, known, shapes)
                known.update(zip(node.outputs, self._results[node][1], strict=True))
        return known


def _static_inputs(model: CheckedModel) -> list[str]:
    """The inputs of up to one axis whose values decide shapes, such as the size to resize to."""
    wanted: set[str] = set()
    for node in reversed(model.nodes):
        wanted.update(node.static_inputs.values())
        if not wanted.isdisjoint(node.outputs) and not OPERATORS[node.type].reads_only_shapes:
            wanted.update(node.inputs)
    return [name for name, stated in model.inputs.items() if name in wanted and stated is not None and len(stated) < 2]
