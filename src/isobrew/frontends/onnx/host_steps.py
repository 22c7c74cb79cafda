"""The steps that the host runs between a device's programs, and the bodies that they call."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from isobrew.devices.base import Device
from isobrew.errors import ModelError, error_context
from isobrew.frontends.graph import Container, traced_shapes
from isobrew.ir.extent import Sizes
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import Array
from isobrew.runtime.dynamic_axes import DynamicVariable
from isobrew.runtime.function import Function
from isobrew.runtime.variable import Variable

from .bodies import Axes
from .host_operator import HOST_RULES, HostNodeCall, HostValue
from .iterations import Iterations
from .operator import OnnxNode
from .steps import Block, OnnxStep, ShapeOf


def _value(variable: Variable) -> HostValue:
    """A copy, since a sequence or a loop may keep it."""
    return variable.value if isinstance(variable, Container) else variable.storage.copy(variable.shape)


def _put(variable: Variable, value: HostValue, device: Device) -> None:
    if isinstance(variable, Container) and (value is not None or variable.is_optional):
        variable.value = value
    elif isinstance(value, np.ndarray):
        variable.reshape(*value.shape)
        variable.storage.send(device, value.astype(variable.storage.held, order="C", copy=False))
    else:
        raise ModelError("an optional that holds nothing is given where a value is needed")


class BodyFunction:
    def __init__(
        self, block: Block, output_axes: Sequence[Axes | None], device: Device, iterations: Iterations
    ) -> None:
        self.block, self._output_axes, self._device, self.iterations = block, output_axes, device, iterations
        self.function = Function(block.steps, frozenset(block.outputs), parameters_are_constant=True)

    def __call__(self, *arguments: HostValue) -> list[HostValue]:
        for variable, value in zip(self.block.inputs, arguments, strict=True):
            _put(variable, value, self._device)
        self.function(self._device)
        return [_value(variable) for variable in self.block.outputs]

    def sources(self, position: int) -> set[int]:
        behind = {self.block.outputs[position]}
        for step in reversed(self.block.steps):
            if not behind.isdisjoint(step.outputs):
                behind.update(step.inputs)
        return {k for k, variable in enumerate(self.block.inputs) if variable in behind}

    def empty_output(self, position: int, arguments: Sequence[Shape | None]) -> Array:
        """Its shape is traced if it can be, and is otherwise the file's, with 0 for each dynamic axis."""
        steps, output = self.block.steps, self.block.outputs[position]
        shape = tuple(n if isinstance(n, int) else 0 for n in self._output_axes[position] or ())
        if not any(step.on_host or step.awaited for step in steps):
            known = {each: given for each, given in zip(self.block.inputs, arguments, strict=True) if given is not None}
            with contextlib.suppress(ModelError):  # a body that does not run cannot fail
                known |= Sizes().record(lambda: traced_shapes(steps, lambda each: known.get(each, each.shape)))
                shape = known.get(output, output.shape)
        return np.zeros((0, *shape), output.storage.held)


class HostStep(OnnxStep):
    on_host = True

    def __init__(
        self,
        node: OnnxNode,
        inputs: Mapping[str, Variable],
        outputs: Sequence[Variable],
        operands: Sequence[Variable | None],
        bodies: Mapping[str, BodyFunction],
        device: Device,
        restarts: Iterations | None,
    ) -> None:
        """`restarts` is the count that each call sets to zero, if the node is in no body."""
        constants = [variable for variable in operands if variable and variable.storage.changes]
        constants += [variable for body in bodies.values() for variable in body.block.parameters]
        super().__init__(node, inputs, outputs, list(dict.fromkeys(constants)))
        self._operands, self._bodies, self._device, self._restarts = operands, bodies, device, restarts

    @property
    def is_source(self) -> bool:
        return False

    def trace_alone(self, shape_of: ShapeOf) -> Sequence[Tensor] | None:
        return None if self._bodies else ()

    @default_float_mode()
    def call(self, keeps_all: bool) -> None:
        if self._restarts:
            self._restarts.done = 0
        call = HostNodeCall(self.node, [_value(each) if each else None for each in self._operands], self._bodies)
        with error_context(self.where), np.errstate(all="ignore"):
            # Of the operators that a device runs, only Identity takes a sequence or an optional.
            results = call.values if self.node.type == "Identity" else HOST_RULES[self.node.type](call)
            for position, (variable, value) in enumerate(zip(self.outputs, results, strict=False)):
                _put(variable, value, self._device)
                if position in call.varying and isinstance(variable, DynamicVariable):
                    variable.varying = frozenset([call.varying[position]])
