"""The steps that are traced into a device's program."""

import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from isobrew.errors import ModelError, error_context
from isobrew.frontends.graph import Step, traced_shapes
from isobrew.frontends.traits import Traits
from isobrew.ir.extent import is_symbolic
from isobrew.ir.tensor import Shape, Tensor, Value
from isobrew.ir.types import Array
from isobrew.nn.bounds import bad_index
from isobrew.runtime.dynamic_axes import DynamicVariable
from isobrew.runtime.host_reading import HostReading
from isobrew.runtime.tracer import Check, Tracer
from isobrew.runtime.variable import Variable

from .applying import apply_rule
from .bodies import Body
from .folding import branch_of
from .measurements import LatestMeasurements, Measurements
from .operator import NodeCall, NodeTraits, OnnxNode

ShapeOf = Callable[[Variable], Shape]


class Shared(NamedTuple):
    """What all the steps of a graph have in common."""

    measurements: LatestMeasurements
    readings: dict[str, HostReading]  # of the variables whose values decide shapes


class Block(NamedTuple):
    """The steps of a body."""

    steps: Sequence[Step]
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    outer: dict[str, Variable]  # what it reads of the graphs around it
    parameters: Sequence[Variable]


class InputStep(Step):
    type, on_host, is_input, traits = "Input", True, True, Traits()

    def __init__(self, index: int, name: str, where: str, variable: Variable) -> None:
        self.index, self.name, self.where, self.output_names, self.outputs = index, name, where, [name], [variable]

    def reshape(self) -> None:
        pass


class OnnxStep(Step):
    def __init__(
        self,
        node: OnnxNode,
        inputs: Mapping[str, Variable],
        outputs: Sequence[Variable],
        parameters: Sequence[Variable],
    ) -> None:
        self.node, self.name, self.type, self.where = node, node.name, f"onnx::{node.type}", node.where
        self.input_names, self.inputs, self._parameters = tuple(inputs), list(inputs.values()), parameters
        self.output_names, self.outputs, self.traits = node.outputs, outputs, Traits()

    @property
    def parameters(self) -> Sequence[Variable]:
        return self._parameters

    def _set_outputs(self, tracer: Tracer, tensors: Sequence[Tensor]) -> None:
        for variable, tensor in zip(self.outputs, tensors, strict=False):
            tracer.set(variable, tensor)
            if isinstance(variable, DynamicVariable):  # for the programs that follow
                variable.varying |= {axis for axis, extent in enumerate(tensor.shape) if is_symbolic(extent)}


def _read(readings: Mapping[str, HostReading], shape_of: ShapeOf, name: str) -> Array:
    return readings[name].contents(shape_of(readings[name]))


def _measured(shared: Shared, tensors: Mapping[str, Tensor], shape_of: ShapeOf) -> Measurements:
    return shared.measurements.of(tensors, functools.partial(_read, shared.readings, shape_of))


def _blank(variable: Variable, shape_of: ShapeOf) -> Tensor:
    return Value(shape_of(variable), dtype=variable.storage.dtype).whole()


class NodeStep(OnnxStep):
    """Its inputs are the node's data, and then any tensors whose shapes decide its other inputs."""

    def __init__(
        self,
        node: OnnxNode,
        inputs: Mapping[str, Variable],
        outputs: Sequence[Variable],
        constants: dict[str, Variable],
        shared: Shared,
    ) -> None:
        super().__init__(node, inputs, outputs, list(constants.values()))
        self._constants, self._shared, self.traits = constants, shared, NodeTraits(node, list(constants))
        folded = shared.measurements.folded
        self._from_data = [name for name in node.static_inputs.values() if name not in folded]
        self.awaited = [inputs[name] for name in inputs if name in self._from_data or name in folded.static_inputs]

    def _apply(self, operands: Sequence[Tensor], shape_of: ShapeOf, tracer: Tracer | None) -> Sequence[Tensor]:
        def check(name: str, indices: Tensor, extent: int) -> None:
            if name in known:
                known.check_indices(name, indices, extent)
            elif tracer:
                self.check_indices(tracer, self.input_names.index(name), bad_index(indices, extent), extent, "index")

        tensors = dict(zip([*self.input_names, *self._constants], operands, strict=True))
        known = _measured(self._shared, {name: tensors[name] for name in self.input_names}, shape_of)
        tensors |= {name: known.tensor(name) for name in self.node.operands if name and name not in tensors}
        read = {name: _read(self._shared.readings, shape_of, name) for name in self._from_data}
        values: Mapping[str, Array] = ChainMap(read, known) if read else known  # type: ignore[arg-type]
        arithmetic = self._shared.measurements.folded.arithmetic_of(self.node)
        results = apply_rule(NodeCall(self.node, arithmetic, tensors, values, check))
        while tracer and known.unchecked:
            indices, extent = known.unchecked.pop()
            tracer.checks.append(Check(bad_index(indices, extent), None, functools.partial(self._outside, extent)))
        return results

    def _outside(self, extent: int, position: int) -> ModelError:
        return ModelError(f"{self.where}: an index that follows from the shapes is outside the range 0 to {extent - 1}")

    def trace_alone(self, shape_of: ShapeOf) -> Sequence[Tensor]:
        return self._apply([_blank(each, shape_of) for each in (*self.inputs, *self.parameters)], shape_of, None)

    def new_shapes(self, shape_of: ShapeOf) -> dict[Variable, Shape]:
        return {variable: y.shape for variable, y in zip(self.outputs, self.trace_alone(shape_of), strict=False)}

    def trace(self, tracer: Tracer) -> None:
        tracer.label(self.name)
        with error_context(self.where):
            operands = [tracer.get(variable) for variable in (*self.inputs, *self.parameters)]
            self._set_outputs(tracer, self._apply(operands, tracer.shapes.shape, tracer))


class BranchStep(OnnxStep):
    """An If whose condition follows from shapes. Only the branch that is taken is traced."""

    def __init__(
        self,
        node: OnnxNode,
        inputs: Mapping[str, Variable],
        outputs: Sequence[Variable],
        branches: Mapping[Body, Block],
        shared: Shared,
    ) -> None:
        parameters = dict.fromkeys(variable for block in branches.values() for variable in block.parameters)
        super().__init__(node, inputs, outputs, list(parameters))
        self._branches, self._shared, folded = branches, shared, shared.measurements.folded
        self._deciding = {name: inputs[name] for name in folded.variables_behind(node.inputs)}
        inner = [variable for block in branches.values() for step in block.steps for variable in step.awaited]
        self.awaited = [*(inputs[name] for name in self._deciding if name in folded.static_inputs), *inner]

    def _taken(self, tensor_of: Callable[[Variable], Tensor], shape_of: ShapeOf) -> Block:
        known = _measured(self._shared, {name: tensor_of(each) for name, each in self._deciding.items()}, shape_of)
        return self._branches[branch_of(self.node, known[self.node.inputs[0]])]

    def new_shapes(self, shape_of: ShapeOf) -> dict[Variable, Shape]:
        block = self._taken(lambda variable: _blank(variable, shape_of), shape_of)
        found = traced_shapes(block.steps, shape_of)
        shapes = (found[variable] if variable in found else shape_of(variable) for variable in block.outputs)
        return dict(zip(self.outputs, shapes, strict=False))

    def trace_alone(self, shape_of: ShapeOf) -> Sequence[Tensor]:
        block = self._taken(lambda variable: _blank(variable, shape_of), shape_of)
        found = traced_shapes(block.steps, shape_of)
        traces = (
            step.trace_alone(lambda each: found[each] if each in found else shape_of(each)) for step in block.steps
        )
        return [tensor for tensors in traces for tensor in tensors or ()]

    def trace(self, tracer: Tracer) -> None:
        with error_context(self.where):
            block = self._taken(tracer.get, tracer.shapes.shape)
        for step in block.steps:
            step.trace(tracer)
        self._set_outputs(tracer, [tracer.get(variable) for variable in block.outputs])
