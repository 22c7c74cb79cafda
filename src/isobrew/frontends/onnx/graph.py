"""A graph with a step for each node that works on data, and a variable for each tensor that such a node writes."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from isobrew.devices.base import Device
from isobrew.errors import Error, ModelError, error_context, require
from isobrew.files import StrPath
from isobrew.frontends.graph import Graph, Step, traced_shapes
from isobrew.frontends.traits import Traits
from isobrew.ir.arithmetic import DEFAULT, Arithmetic
from isobrew.ir.size_trace import CURRENT
from isobrew.ir.tensor import Shape, Tensor, Value
from isobrew.ir.types import Array
from isobrew.nn.bounds import bad_index
from isobrew.runtime.shape_function import ShapeFunction
from isobrew.runtime.tracer import Check, Tracer
from isobrew.runtime.variable import Variable

from .applying import apply_rule
from .checking import CheckedModel
from .folding import Folded
from .measurements import Measurements
from .operator import NodeCall, NodeTraits, OnnxNode

STARTING_SIZES = (224, 256, 640)  # for dynamic axes after the first: the earliest that the graph can take


class InputStep(Step):
    type, on_host, is_input, traits = "Input", True, True, Traits()

    def __init__(self, index: int, name: str, where: str, variable: Variable) -> None:
        self.index, self.name, self.where, self.output_names, self.outputs = index, name, where, [name], [variable]

    def reshape(self) -> None:
        pass


class _LatestMeasurements:
    """Lets the steps of one trace share their shape arithmetic."""

    def __init__(self, folded: Folded) -> None:
        self.folded, self._latest = folded, Measurements(folded)

    def of(self, variables: Mapping[str, Tensor]) -> Measurements:
        if self._latest.sizes is not CURRENT.get() or not self._latest.measure(variables):
            self.forget()
            self._latest.measure(variables)
        return self._latest

    def forget(self) -> None:
        self._latest = Measurements(self.folded)


class NodeStep(Step):
    """Its inputs are the node's data, and then any tensors whose shapes decide its other inputs."""

    def __init__(
        self,
        index: int,
        node: OnnxNode,
        measurements: _LatestMeasurements,
        variables: dict[str, Variable],
        constants: dict[str, Variable],
    ) -> None:
        self.index, self.node, self._measurements, self._constants = index, node, measurements, constants
        self.name, self.type, self.where = node.name, f"onnx::{node.type}", node.where
        self.input_names, self.output_names = measurements.folded.variables_behind(node.inputs), node.outputs
        self.inputs, self.outputs = ([variables[name] for name in names] for names in (self.input_names, node.outputs))
        self.traits = NodeTraits(node, list(constants))

    @property
    def parameters(self) -> list[Variable]:
        return list(self._constants.values())

    def _apply(self, operands: Sequence[Tensor], tracer: Tracer | None) -> Sequence[Tensor]:
        def check(name: str, indices: Tensor, extent: int) -> None:
            if name in known:
                known.check_indices(name, indices, extent)
            elif tracer:
                self.check_indices(tracer, self.input_names.index(name), bad_index(indices, extent), extent, "index")

        tensors = dict(zip([*self.input_names, *self._constants], operands, strict=True))
        known = self._measurements.of({name: tensors[name] for name in self.input_names})
        tensors |= {name: known.tensor(name) for name in self.node.operands if name and name not in tensors}
        results = apply_rule(NodeCall(self.node, self._measurements.folded.arithmetic, tensors, known, check))
        while tracer and known.unchecked:
            indices, extent = known.unchecked.pop()
            tracer.checks.append(Check(bad_index(indices, extent), None, functools.partial(self._outside, extent)))
        return results

    def _outside(self, extent: int, position: int) -> ModelError:
        return ModelError(f"{self.where}: an index that follows from the shapes is outside the range 0 to {extent - 1}")

    def output_shapes(self, inputs: Sequence[Shape], parameters: Sequence[Shape]) -> list[Shape]:
        given = zip((*inputs, *parameters), (*self.inputs, *self.parameters), strict=True)
        operands = [Value(shape, dtype=variable.storage.dtype).whole() for shape, variable in given]
        return [y.shape for y in self._apply(operands, None)]

    def trace(self, tracer: Tracer) -> None:
        tracer.label(self.name)
        with error_context(self.where):
            results = self._apply([tracer.get(variable) for variable in (*self.inputs, *self.parameters)], tracer)
        for variable, tensor in zip(self.outputs, results, strict=False):
            tracer.set(variable, tensor)


class OnnxGraph(Graph):
    steps: list[Step]

    def __init__(self, model: CheckedModel, folded: Folded, device: Device) -> None:
        super().__init__(model.path, model.name, lambda: device, device.real, folded.arithmetic)
        self._model, self._folded = model, folded
        self._measurements = _LatestMeasurements(self._folded)
        self._refuse_unsupported()
        self._constants: dict[str, Variable] = {}
        self._batch_checks: dict[tuple[Variable, ...], ShapeFunction] = defaultdict(ShapeFunction)
        self.steps, self.inputs, self.outputs = [], list(model.inputs), model.outputs
        for name in model.inputs:
            self.variables[name] = variable = Variable((), self.real, dtype=model.types[name])
            self.steps.append(InputStep(len(self.steps), name, f'{self.path}: input "{name}"', variable))
        for node in self._folded.on_device:
            self._add_node(node)
        for name in (name for name in model.outputs if name not in self.variables):  # the host knows it
            where = f'{self.path}: output "{name}"'
            self._add_node(OnnxNode(name, "Identity", 1, where, [name], [name], {}, {}, [name], model.types[name]))
        model.constants.clear()
        self._stated = [(name, self.variables[name], axes) for name, axes in model.inputs.items() if axes is not None]
        self._is_open = bool(self._folded.static_inputs) or any(
            extents is None or None in extents[1:] for extents in model.inputs.values()
        )
        self._shape_inputs(STARTING_SIZES[0])
        self._first_guess = {name: self.variables[name].shape for name in self.inputs}
        self._guessed: dict[str, Shape] = {}
        if not self._is_open:  # with nothing but the batch to guess, a misfit is the graph's fault
            self.reshape()

    @classmethod
    def read(cls, path: StrPath, device: Device, arithmetic: Arithmetic = DEFAULT) -> "OnnxGraph":
        model = CheckedModel(os.fspath(path))
        return cls(model, Folded(model, arithmetic), device)

    def recipe(self) -> Callable[[Device], Graph]:
        return functools.partial(OnnxGraph, self._model, self._folded)

    def stated_axes(self, name: str) -> tuple[int | str | None, ...] | None:
        return self._model.axes.get(name)

    def _refuse_unsupported(self) -> None:
        model, folded = self._model, self._folded
        for node in folded.on_device:
            for role in (role for role, name in node.static_inputs.items() if name not in folded):
                model.lacks(f"{node.type} with its {role} computed from data", f'node "{node.name}"')
        model.refuse_unsupported()

    def _add_node(self, node: OnnxNode) -> None:
        self.variables.update({name: Variable((), self.real, dtype=self._model.types[name]) for name in node.outputs})
        with error_context(node.where):
            constants = {name: self._constant(name) for name in node.operands if name in self._folded.constants}
        self.steps.append(NodeStep(len(self.steps), node, self._measurements, self.variables, constants))

    def _constant(self, name: str) -> Variable:
        if name not in self._constants:
            array = self._folded.constants[name]
            self._constants[name] = variable = Variable(array.shape, self.real, self.parameter_changes, array.dtype)
            variable.storage.write(array)
            if array.dtype == variable.storage.held:  # so that weights are held once
                self._folded.constants[name] = variable.storage.peek(variable.shape)
        return self._constants[name]

    def _shape_inputs(self, size: int) -> None:
        for name, extents in self._model.inputs.items():
            shape = [(size if axis else 1) if n is None else n for axis, n in enumerate(extents or ())]
            try:
                self.variables[name].reshape(*shape)
            except Error as error:
                require(self._is_open, f'{self.path}: input "{name}": {error}')

    def guess_shapes(self) -> dict[str, Shape]:
        if self._is_open and not self._guessed:
            self._give({})  # so that the guess does not depend on the passes before it
            for name, shape in self._first_guess.items():
                self.variables[name].reshape(*shape)
            for size in STARTING_SIZES:
                self.shape_functions.clear()  # a symbolic trace would leave some indices for the device to check
                self._shape_inputs(size)
                with contextlib.suppress(ModelError):
                    self.reshape()
                    break
            self._guessed = {name: self.variables[name].shape for name in self.inputs}
        return self._guessed

    def begin_pass(self, start: int = 0, stop: int | None = None) -> None:
        variables = self.variables
        self._give({name: variables[name].storage.copy(variables[name].shape) for name in self._folded.static_inputs})
        self._check_inputs()

    def _give(self, static_inputs: dict[str, Array]) -> None:
        if self._folded.give(static_inputs):
            self.functions.clear()
            self.shape_functions.clear()
            self._batch_checks.clear()
            self._measurements.forget()

    def _check_inputs(self) -> None:
        """An exporter may have worked the extents that it fixed into any constant, so they cannot change freely."""
        fixed_batches = {}
        for name, variable, stated in self._stated:
            shape = variable.shape
            if len(stated) != len(shape) or any(
                fixed not in (None, n) for fixed, n in zip(stated[1:], shape[1:], strict=True)
            ):
                raise ModelError(
                    f'{self.path} fixes the shape of "{name}" as {str(stated).replace("None", "any")}'
                    ": export it with dynamic axes to take others"
                )
            if stated and stated[0] is not None and stated[0] != shape[0]:
                fixed_batches[variable] = stated[0]
        if fixed_batches:
            self._batch_checks[tuple(fixed_batches)](functools.partial(self._trace_other_batch, fixed_batches))

    def _trace_other_batch(
        self, fixed: dict[Variable, int], shape_of: Callable[[Variable], Shape]
    ) -> dict[Variable, Shape]:
        """Another batch size is safe if every tensor keeps the samples along its first axis. This changes no shape."""
        steps = [step for step in self.steps if not step.is_input]
        now = {variable: shape_of(variable) for variable in map(self.variables.__getitem__, self.inputs)}
        before = now | {variable: (batch, *now[variable][1:]) for variable, batch in fixed.items()}
        before |= traced_shapes(steps, lambda variable: before.get(variable, variable.shape))
        old, new = next((fixed[variable], now[variable][0]) for variable in fixed)
        advice = f"{self.path} fixes the batch size as {old}: export it with a dynamic batch to take {new}"
        for step in steps:
            try:
                now.update(step.new_shapes(lambda variable: now.get(variable, variable.shape)))
            except ModelError as error:
                raise ModelError(f'{advice} (node "{step.name}": {error})') from None
            if any(now[variable] != before[variable] for variable in step.inputs):
                for shape, stated in ((now[output], before[output]) for output in step.outputs):
                    is_scaled = shape and stated and shape[0] * old == stated[0] * new
                    require(is_scaled and shape[1:] == stated[1:], f'{advice} (node "{step.name}" mixes samples)')
        return {}
