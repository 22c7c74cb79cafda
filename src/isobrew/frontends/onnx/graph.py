"""A graph with a step for each node that works on data, and a variable for each tensor that such a node writes."""

import contextlib
import functools
from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from isobrew.devices.base import Device
from isobrew.errors import Error, ModelError, require
from isobrew.frontends.graph import Container, Graph, Step, traced_shapes
from isobrew.ir.arithmetic import DEFAULT, Arithmetic
from isobrew.ir.tensor import Shape
from isobrew.runtime.dynamic_axes import DynamicVariable
from isobrew.runtime.shape_function import ShapeFunction
from isobrew.runtime.variable import Variable

from .building import Builder
from .checked_model import CheckedModel
from .file import Source
from .folding import Folded
from .steps import InputStep

STARTING_SIZES = (224, 256, 640)  # for dynamic axes after the first: the earliest that the graph can take
STARTING_BATCHES = (1, 240, 46080)  # for a dynamic first axis, which may be a length that is cut into frames


def _after_data(steps: Iterable[Step], at_hand: Collection[Variable] = ()) -> set[Step]:
    """The steps whose shapes only a pass can tell, if the contents of just these variables are at hand."""
    found: set[Step] = set()
    unknown: set[Variable] = set()
    for step in (step for step in steps if not step.is_input):
        if step.on_host or any(each not in at_hand for each in step.awaited) or not unknown.isdisjoint(step.inputs):
            found.add(step)
            unknown.update(step.outputs)
    return found


class OnnxGraph(Graph):
    steps: list[Step]

    def __init__(
        self, model: CheckedModel, folded: Folded, device: Device, constants: Mapping[str, Variable] = {}
    ) -> None:
        """`constants` are another graph's, to be shared."""
        super().__init__(model.path, model.name, lambda: device, device.real, folded.arithmetic)
        self._model, self._folded, self._constants, self.metadata = model, folded, dict(constants), model.metadata
        self._batch_checks: dict[tuple[Variable, ...], ShapeFunction] = defaultdict(ShapeFunction)
        self.inputs, self.outputs = list(model.inputs), model.outputs
        self.overridable = {name: model.types[name] for name in model.overridable if name not in model.inputs}
        builder, scope = (
            Builder(model, folded, device, self.parameter_changes, self._constants),
            ChainMap(self.variables),
        )
        self.steps = [
            InputStep(0, name, f'{self.path}: input "{name}"', builder.define(name, scope)) for name in model.inputs
        ]
        self.steps += builder.steps(model.body, scope, model.outputs)
        for index, step in enumerate(self.steps):
            step.index = index
        self.functions.update({("body", k): function for k, function in enumerate(builder.functions)})
        self.shaped_by_data = _after_data(self.steps)
        model.constants.clear()
        self._tensor_inputs = {
            name: extents for name, extents in model.inputs.items() if not isinstance(self.variables[name], Container)
        }
        self._stated = [(name, scope[name], axes) for name, axes in self._tensor_inputs.items() if axes is not None]
        for _, variable, axes in self._stated:
            if isinstance(variable, DynamicVariable):  # later programs are symbolic anyway
                variable.varying = frozenset(axis for axis, extent in enumerate(axes) if extent is None)
        self._is_open = any(extents is None or None in extents[1:] for extents in self._tensor_inputs.values())
        self._shape_inputs(STARTING_SIZES[0])
        if not self._is_open:
            self._guess_batch()
        self._first_guess = {name: self.variables[name].shape for name in self.inputs}
        self._guessed: dict[str, Shape] = {}

    @classmethod
    def read(cls, source: Source, device: Device, arithmetic: Arithmetic = DEFAULT) -> "OnnxGraph":
        model = CheckedModel(source)
        return cls(model, Folded(model, arithmetic.held_in(device.real)), device)

    def recipe(self) -> Callable[[Device], Graph]:
        return functools.partial(OnnxGraph, self._model, self._folded)

    def is_pure(self) -> bool:
        return True

    def replica(self) -> Graph:
        return OnnxGraph(self._model, self._folded, self.device(), self._constants)

    def overriding(self, names: Collection[str]) -> Graph:
        model = self._model.overriding(names, self._folded.constants)
        shared = {name: variable for name, variable in self._constants.items() if name in model.constants}
        return OnnxGraph(model, Folded(model, self.arithmetic, self._folded.constants), self.device(), shared)

    def stated_axes(self, name: str) -> tuple[int | str | None, ...] | None:
        return self._model.axes.get(name)

    def is_in_file(self, name: str) -> bool:
        return name in self._model.own_names

    def _guess_batch(self) -> None:
        """With nothing but one first axis to guess, a misfit at each of its guesses is the graph's fault."""
        firsts = {(self._model.axes[name] or ())[0] or (name,) for name, _, axes in self._stated if axes[:1] == (None,)}
        misfit = None
        for batch in STARTING_BATCHES if firsts else STARTING_BATCHES[:1]:
            self.shape_functions.clear()
            try:
                self._shape_inputs(STARTING_SIZES[0], batch)
                return self.reshape()
            except ModelError as error:
                misfit = misfit or error
        if misfit and len(firsts) < 2:
            raise misfit
        return self._shape_inputs(STARTING_SIZES[0])

    def _shape_inputs(self, size: int, batch: int = 1) -> None:
        for name, extents in self._tensor_inputs.items():
            shape = [(size if axis else batch) if n is None else n for axis, n in enumerate(extents or ())]
            try:
                self.variables[name].reshape(*shape)
            except Error as error:
                require(self._is_open, f'{self.path}: input "{name}": {error}')

    def reshape(self, steps: Iterable[Step] | None = None) -> None:
        super().reshape(step for step in (self.steps if steps is None else steps) if step not in self.shaped_by_data)

    def guess_shapes(self) -> dict[str, Shape]:
        if self._is_open and not self._guessed:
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
        self._check_inputs()

    def _check_inputs(self) -> None:
        """An exporter may have worked the extents that it fixed into any constant, so they cannot change freely."""
        fixed_batches, fitting = {}, None
        for name, variable, stated in self._stated:
            shape = variable.shape
            if (stated, shape) == fitting:  # as a decoder's many keys and values have
                continue
            if len(stated) != len(shape) or any(
                fixed not in (None, n) for fixed, n in zip(stated[1:], shape[1:], strict=True)
            ):
                raise ModelError(
                    f'{self.path} fixes the shape of "{name}" as {str(stated).replace("None", "any")}'
                    ": export it with dynamic axes to take others"
                )
            if stated and stated[0] is not None and stated[0] != shape[0]:
                fixed_batches[variable] = stated[0]
            else:
                fitting = stated, shape
        if fixed_batches:
            self._batch_checks[tuple(fixed_batches)](functools.partial(self._trace_other_batch, fixed_batches))

    def _trace_other_batch(
        self, fixed: dict[Variable, int], shape_of: Callable[[Variable], Shape]
    ) -> dict[Variable, Shape]:
        """Another batch size is safe if every tensor keeps the samples along its first axis. This changes no shape."""
        steps = [step for step in self.steps if not step.is_input]
        now = {variable: shape_of(variable) for variable in map(self.variables.__getitem__, self.inputs)}
        old, new = next((fixed[variable], now[variable][0]) for variable in fixed)
        advice = f"{self.path} fixes the batch size as {old}: export it with a dynamic batch to take {new}"
        require(not _after_data(steps, at_hand=now), f"{advice} (its shapes depend on data)")
        before = now | {variable: (batch, *now[variable][1:]) for variable, batch in fixed.items()}
        before |= traced_shapes(steps, lambda variable: before[variable] if variable in before else shape_of(variable))
        for step in steps:
            try:
                now.update(step.new_shapes(lambda variable: now[variable] if variable in now else shape_of(variable)))
            except ModelError as error:
                raise ModelError(f'{advice} (node "{step.name}": {error})') from None
            if any(now[variable] != before[variable] for variable in step.inputs):
                for shape, stated in ((now[output], before[output]) for output in step.outputs):
                    is_scaled = shape and stated and shape[0] * old == stated[0] * new
                    require(is_scaled and shape[1:] == stated[1:], f'{advice} (node "{step.name}" mixes samples)')
        return {}
