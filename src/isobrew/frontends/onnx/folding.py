"""Divides a model's nodes into constants, those that follow from shapes, and those that work on data."""

from collections.abc import Iterable

from isobrew.errors import error_context
from isobrew.ir.arithmetic import Arithmetic
from isobrew.ir.tensor import Value
from isobrew.ir.types import Array

from .applying import apply_rule
from .checking import CheckedModel
from .host_values import on_reference, require_indices
from .operator import OPERATORS, NodeCall, OnnxNode


class Folded:
    def __init__(self, model: CheckedModel, arithmetic: Arithmetic) -> None:
        self.constants, self.arithmetic = dict(model.constants), arithmetic
        self.on_device: list[OnnxNode] = []
        self.static_inputs = _static_inputs(model)
        self.given: dict[str, Array] = {}  # the static inputs' values
        self.makers: dict[str, OnnxNode] = {}  # of the tensors that follow from shapes
        # For each tensor that may vary from one trace to the next: the variables whose shapes decide it.
        self._measured: dict[str, tuple[str, ...]] = dict.fromkeys(self.static_inputs, ())
        for node in model.nodes:
            if self.constants.keys() >= set(node.inputs):
                with error_context(node.where):
                    self.constants.update(zip(node.outputs, self._fold(node), strict=True))
            elif OPERATORS[node.type].reads_only_shapes or all(name in self for name in node.inputs):
                self.makers.update(dict.fromkeys(node.outputs, node))
                self._measured.update(dict.fromkeys(node.outputs, self.variables_behind(node.inputs)))
            else:
                self.on_device.append(node)

    def _fold(self, node: OnnxNode) -> list[Array]:
        known = self.constants
        tensors = {name: Value(known[name].shape, dtype=known[name].dtype).whole() for name in node.operands if name}
        call = NodeCall(
            node, self.arithmetic, tensors, known, lambda name, _, limit: require_indices(known[name], limit)
        )
        return on_reference(apply_rule(call), {tensor.value: known[name] for name, tensor in tensors.items()})

    def __contains__(self, name: str) -> bool:
        return name in self.constants or name in self._measured

    def variables_behind(self, names: Iterable[str]) -> tuple[str, ...]:
        """The variables among the names, and then those whose shapes the others follow from."""
        measured = (variable for name in names for variable in self._measured.get(name, ()))
        return tuple(dict.fromkeys([*(name for name in names if name not in self), *measured]))

    def give(self, static_inputs: dict[str, Array]) -> bool:
        """Takes the values of the static inputs, and says whether they have changed."""
        old = self.given
        if len(old) == len(static_inputs) and all(_same_bits(old[name], static_inputs[name]) for name in old):
            return False
        self.given = static_inputs
        return True


def _same_bits(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()


def _static_inputs(model: CheckedModel) -> list[str]:
    """The inputs of up to one axis whose values decide shapes, such as the size to resize to."""
    wanted: set[str] = set()
    for node in reversed(model.nodes):
        wanted.update(node.static_inputs.values())
        if not wanted.isdisjoint(node.outputs) and not OPERATORS[node.type].reads_only_shapes:
            wanted.update(node.inputs)
    return [name for name, stated in model.inputs.items() if name in wanted and stated is not None and len(stated) < 2]
