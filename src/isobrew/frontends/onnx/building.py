"""Makes the steps and variables of a model's graph and of the bodies in it."""

from collections import ChainMap
from collections.abc import Iterable, Sequence

from isobrew.devices.base import Device
from isobrew.errors import error_context
from isobrew.frontends.graph import Container, Step
from isobrew.runtime.dynamic_axes import DynamicVariable
from isobrew.runtime.function import Function
from isobrew.runtime.host_reading import HostReading
from isobrew.runtime.storage import ChangeCount
from isobrew.runtime.variable import Variable

from .bodies import Body, bodies_of
from .checked_model import CheckedModel
from .folding import Folded
from .host_steps import BodyFunction, HostStep
from .iterations import Iterations
from .measurements import LatestMeasurements
from .operator import OnnxNode
from .steps import Block, BranchStep, NodeStep, Shared

Scope = ChainMap[str, Variable]


def in_stages(steps: Sequence[Step]) -> list[Step]:
    """Each step joins the earliest program that it can, so that the host waits for the device as seldom as may be."""
    stages: dict[Step, int] = {}  # even for the device's, and odd for the host's
    written: dict[Variable, int] = {}
    for step in steps:
        awaited = (written[variable] + 1 for variable in step.awaited if variable in written)
        earliest = max([0, *(written.get(variable, 0) for variable in step.inputs), *awaited])
        stages[step] = earliest + (earliest % 2 != step.on_host)
        written.update(dict.fromkeys(step.outputs, stages[step]))
    return sorted(steps, key=stages.__getitem__)


def _is_one_program(block: Block) -> bool:
    written = {variable for step in block.steps for variable in step.outputs}
    return all(not step.on_host and written.isdisjoint(step.awaited) for step in block.steps)


class Builder:
    def __init__(
        self, model: CheckedModel, folded: Folded, device: Device, changes: ChangeCount, constants: dict[str, Variable]
    ) -> None:
        """`constants` gets a variable for each constant that a step reads, unless it has one."""
        self._model, self._folded, self._device = model, folded, device
        self._changes, self._constants = changes, constants
        self._shared, self._given = Shared(LatestMeasurements(folded), {}), set(model.inputs)
        self._iterations = Iterations()
        self.functions: list[Function] = []  # of the bodies
        # With more than one program, each tells the next which axes vary.
        self.depends_on_data = any(
            (folded.runs_on_host(node) and (node.type != "If" or node.inputs[0] not in folded))
            or any(name not in folded and name not in model.inputs for name in node.static_inputs.values())
            for nodes in folded.on_data.values()
            for node in nodes
        )

    def define(self, name: str, scope: Scope) -> Variable:
        real, dtype = self._device.real, self._model.types[name]
        if name in self._model.containers:
            scope[name] = Container(self._model.containers[name], real, dtype)
        else:
            scope[name] = (DynamicVariable if self.depends_on_data else Variable)((), real, dtype=dtype)
        if name in self._folded.static_inputs:
            self._shared.readings[name] = HostReading(scope[name], expects_change=False)
        return scope[name]

    def steps(self, body: Body, scope: Scope, outputs: Iterable[str]) -> list[Step]:
        """Afterwards the scope has a variable for each of the outputs."""
        steps: list[Step] = []
        for node in self._folded.on_data[body]:
            step = self._host_step(node, scope, steps) if self._folded.runs_on_host(node) else self._step(node, scope)
            steps.append(step)
        for name in outputs:
            self._write_out(name, scope, steps, f'{self._model.path}: output "{name}"')
        return in_stages(steps)

    def _write_out(self, name: str, scope: Scope, steps: list[Step], where: str) -> None:
        """Gives a variable to a tensor that the host knows when it traces."""
        if name not in scope:
            dtype = self._model.types[name]
            steps.append(self._step(OnnxNode(name, "Identity", 1, where, [name], [name], {}, {}, [name], dtype), scope))

    def _constant(self, name: str, where: str) -> Variable:
        if name not in self._constants:
            with error_context(where):
                array = self._folded.constants[name]
                self._constants[name] = variable = Variable(array.shape, self._device.real, self._changes, array.dtype)
                variable.storage.take_over(array)
            if array.dtype == variable.storage.held:  # so that weights are held once
                self._folded.constants[name] = variable.storage.peek(variable.shape)
        return self._constants[name]

    def _step(self, node: OnnxNode, scope: Scope) -> Step:
        folded, readings = self._folded, self._shared.readings
        inputs = {name: scope[name] for name in folded.variables_behind(node.inputs)}
        constants = {name: self._constant(name, node.where) for name in node.operands if name in folded.constants}
        for name in (name for name in node.static_inputs.values() if name not in folded and name not in readings):
            readings[name] = HostReading(scope[name], expects_change=name not in self._given)
        return NodeStep(node, inputs, [self.define(name, scope) for name in node.outputs], constants, self._shared)

    def _block(self, body: Body, outer: Scope, where: str) -> Block:
        scope, constants = outer.new_child(), self._folded.constants
        inputs = [self.define(name, scope) for name in body.inputs]
        steps = self.steps(body, scope, [name for name in body.outputs if name not in constants])
        outputs = [self._constant(name, where) if name in constants else scope[name] for name in body.outputs]
        read = [*(name for step in steps for name in step.input_names), *body.outputs]
        parameters = [*(variable for step in steps for variable in step.parameters), *outputs]
        return Block(
            steps,
            inputs,
            outputs,
            {name: outer[name] for name in read if name in outer},
            list(dict.fromkeys(variable for variable in parameters if variable.storage.changes)),
        )

    def _host_step(self, node: OnnxNode, scope: Scope, steps: list[Step]) -> Step:
        folded, bodies = self._folded, bodies_of(node)
        blocks = {body: self._block(body, scope, node.where) for body in bodies.values()}
        outer = {name: variable for block in blocks.values() for name, variable in block.outer.items()}
        outputs = [self.define(name, scope) for name in node.outputs]
        is_traced = node.type == "If" and node.inputs[0] in folded and all(map(_is_one_program, blocks.values()))
        if is_traced and not any(isinstance(variable, Container) for variable in outputs):
            inputs = outer | {name: scope[name] for name in folded.variables_behind(node.inputs)}
            return BranchStep(node, inputs, outputs, blocks, self._shared)
        data = [name for name in node.inputs if name not in folded.constants]
        for name in data:
            self._write_out(name, scope, steps, node.where)
        inputs = {name: scope[name] for name in data}
        operands = [inputs.get(name) or self._constant(name, node.where) if name else None for name in node.operands]
        functions = {
            key: BodyFunction(blocks[body], body.output_axes, self._device, self._iterations)
            for key, body in bodies.items()
        }
        self.functions += [each.function for each in functions.values()]
        restarts = self._iterations if len(scope.maps) == 1 else None
        return HostStep(node, inputs | outer, outputs, operands, functions, self._device, restarts)
