"""Tensors that follow from constants and shapes, which the host works out when a graph is traced.

The reference device runs the operators' own rules, so a float has the bits that any device would give it.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from isobrew.devices import open_device
from isobrew.errors import ModelError, error_context, require
from isobrew.ir.arithmetic import Arithmetic
from isobrew.ir.tensor import Shape, Value
from isobrew.ir.types import Array
from isobrew.plan.program import Program

from .applying import apply_rule
from .checking import CheckedModel
from .operator import OPERATORS, NodeCall, OnnxNode


def require_indices(indices: Array, extent: int) -> None:
    if (bad := indices[(indices < -extent) | (indices >= extent)]).size:
        raise ModelError(f"index {bad[0]} is out of range for an axis of extent {extent}")


def _run(
    node: OnnxNode, arithmetic: Arithmetic, known: Mapping[str, Array], shapes: Mapping[str, Shape]
) -> list[Array]:
    device, names = open_device("reference"), [name for name in node.operands if name]
    values = {n: Value(known[n].shape, dtype=known[n].dtype) if n in known else Value(shapes[n]) for n in names}
    found = apply_rule(
        NodeCall(
            node,
            arithmetic,
            {name: value.whole() for name, value in values.items()},
            known,
            lambda n, _, e: require_indices(known[n], e),
        )
    )
    inputs = {value: device.upload(known[name], value.dtype) for name, value in values.items() if name in known}
    executable = device.compile(Program(inputs, found))
    executable.run()
    return [device.download(placed) for placed in executable.outputs]


class Folded:
    """Divides a model's nodes into those of the host and those that work on data (`on_device`)."""

    def __init__(self, model: CheckedModel, arithmetic: Arithmetic) -> None:
        self.constants, self.arithmetic = dict(model.constants), arithmetic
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
                    self.constants.update(
                        zip(node.outputs, _run(node, self.arithmetic, self.constants, {}), strict=True)
                    )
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
                        self._results[node] = key, _run(node, self.arithmetic, known, shapes)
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
