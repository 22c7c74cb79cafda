"""Divides a model's nodes into constants, those that follow from shapes, and those that work on data."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from isobrew.errors import ModelError, error_context, require
from isobrew.ir.arithmetic import Arithmetic
from isobrew.ir.tensor import Value
from isobrew.ir.types import Array

from .applying import apply_rule
from .bodies import Body, all_nodes, bodies_of, identity
from .checked_model import CheckedModel
from .host_operator import HOST_RULES, HostNodeCall, one_number
from .host_values import on_reference, require_indices
from .operator import OPERATORS, NodeCall, OnnxNode


def branch_of(node: OnnxNode, condition: Array) -> Body:
    branch: Body = node.attributes["then_branch" if one_number(condition, "cond") else "else_branch"]
    return branch


class Folded:
    def __init__(self, model: CheckedModel, arithmetic: Arithmetic, weights: Iterable[str] = ()) -> None:
        """`weights` are the constants of the file's own graph, if the model takes some of them as inputs."""
        self._weights = frozenset(weights)
        self.constants, self.arithmetic, self._containers = dict(model.constants), arithmetic, model.containers
        self.types = model.types
        self.on_data: dict[Body, list[OnnxNode]] = {}
        self.static_inputs = _static_inputs(model)
        self.makers: dict[str, OnnxNode] = {}  # of the tensors that follow from shapes
        # For each tensor that may vary from one trace to the next: the variables whose shapes or values decide it.
        self._measured: dict[str, tuple[str, ...]] = {name: (name,) for name in self.static_inputs}
        self._unsupported: dict[str, list[str]] = {}
        self.on_data[model.body] = self._divided(model.body, surely_runs=True)
        lines = [
            f"  {what}: {first}" + (f" and {len(others)} more" if others else "")
            for what, (first, *others) in sorted(self._unsupported.items())
        ]
        require(not lines, "\n".join([f"{model.path} uses what isobrew does not support:", *lines]))

    def arithmetic_of(self, node: OnnxNode) -> Arithmetic:
        """Blocks are rounded only where data meets weights.

        The columns of a right factor change each other's rounding, which samples and padding must not do.
        """
        right = OPERATORS[node.type].properties.get("right_factor", 1)
        are_weights = [name in self.constants or name in self._weights for name in node.operands[: right + 1 : right]]
        return self.arithmetic if are_weights == [False, True] else self.arithmetic.unrounded

    def runs_on_host(self, node: OnnxNode) -> bool:
        return node.type in HOST_RULES or self._holds_containers(node)

    def _holds_containers(self, node: OnnxNode) -> bool:
        return any(name in self._containers for name in (*node.inputs, *node.outputs))

    def _divided(self, body: Body, surely_runs: bool) -> list[OnnxNode]:
        for what, place in body.unsupported:
            self._unsupported.setdefault(what, []).append(place)
        return [found for node in body.nodes for found in self._place(node, surely_runs)]

    def _place(self, node: OnnxNode, surely_runs: bool) -> Sequence[OnnxNode]:
        """Returns what is left to do with data."""
        if bodies_of(node):
            return self._place_control(node, surely_runs)
        if self._holds_containers(node):
            return [node]
        if self.constants.keys() >= set(node.inputs):
            try:
                with error_context(node.where):
                    self.constants.update(zip(node.outputs, self._fold(node), strict=False))
                return []
            except ModelError:
                if surely_runs:  # otherwise it fails if its branch is taken
                    raise
        is_measured = OPERATORS[node.type].reads_only_shapes or all(name in self for name in node.inputs)
        if node.type in HOST_RULES or not is_measured:
            return [node]
        self._measure(node, node.inputs)
        return []

    def _measure(self, node: OnnxNode, inputs: Iterable[str]) -> None:
        self.makers.update(dict.fromkeys(node.outputs, node))
        self._measured.update(dict.fromkeys(node.outputs, self.variables_behind(list(inputs))))

    def _place_control(self, node: OnnxNode, surely_runs: bool) -> Sequence[OnnxNode]:
        bodies = bodies_of(node).values()
        if node.type == "If" and (condition := self.constants.get(node.inputs[0])) is not None:
            with error_context(node.where):
                branch = branch_of(node, condition)
            pairs = enumerate(zip(branch.outputs, node.outputs, strict=False))
            copies = [identity(source, target, node, k) for k, (source, target) in pairs]
            return self._divided(dataclasses.replace(branch, nodes=[*branch.nodes, *copies]), surely_runs)
        for inner in (inner for body in bodies if node.type != "If" for inner in all_nodes(body)):
            if OPERATORS[inner.type].properties.get("is_random"):
                self._unsupported.setdefault(f"{inner.type} inside a {node.type}", []).append(f'node "{inner.name}"')
        self.on_data.update({body: self._divided(body, surely_runs=False) for body in bodies})
        read = [*node.inputs, *(name for body in bodies for name in body.outputs)]
        if node.type == "If" and all(name in self for name in read) and not any(self.on_data[each] for each in bodies):
            self._measure(node, read)
            return []
        return [node]

    def _fold(self, node: OnnxNode) -> Sequence[Array]:
        known = self.constants
        if node.type in HOST_RULES:
            with np.errstate(all="ignore"):
                return HOST_RULES[node.type](HostNodeCall(node, list(map(known.get, node.operands))))  # type: ignore[return-value]
        tensors = {name: Value(known[name].shape, dtype=known[name].dtype).whole() for name in node.operands if name}
        call = NodeCall(
            node, self.arithmetic_of(node), tensors, known, lambda name, _, limit: require_indices(known[name], limit)
        )
        return on_reference(apply_rule(call), {tensor.value: known[name] for name, tensor in tensors.items()})

    def __contains__(self, name: str) -> bool:
        return name in self.constants or name in self._measured

    def variables_behind(self, names: Sequence[str]) -> tuple[str, ...]:
        """The variables among the names, and then those that the others follow from."""
        measured = (variable for name in names for variable in self._measured.get(name, ()))
        return tuple(dict.fromkeys([*(name for name in names if name not in self), *measured]))


def _static_inputs(model: CheckedModel) -> set[str]:
    """The inputs of one whole number from which, with constants and shapes alone, a shape or a branch follows.

    The host works with these as with extents, so it need not wait for a device. A Loop's iteration may be one.
    """
    nodes = list(all_nodes(model.body))
    counts = [node.attributes["body"].inputs[0] for node in nodes if node.type == "Loop"]
    single = [name for name, stated in model.inputs.items() if stated in ((), (1,)) and name not in model.containers]
    origins = {name: {name} for name in (*counts, *single) if name in model.types and model.types[name].kind != "f"}
    origins |= {name: set() for name in model.constants}
    found: set[str] = set()
    for node in nodes:
        for name in node.inputs if node.type == "If" else node.static_inputs.values():
            found.update(origins.get(name, ()))
        if OPERATORS[node.type].reads_only_shapes:
            origins.update({name: set() for name in node.outputs})
        elif node.type not in HOST_RULES and origins.keys() >= set(node.inputs):
            origins.update(dict.fromkeys(node.outputs, set().union(*(origins[name] for name in node.inputs))))
    return found
