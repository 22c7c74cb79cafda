"""A model of either format: steps over named variables. `isobrew.load` and the audit tools need no more."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from isobrew.devices.base import Device
from isobrew.errors import Error, InputError, error_context
from isobrew.ir.arithmetic import Arithmetic
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import Array, DType, Real
from isobrew.runtime.function import Function, Operation
from isobrew.runtime.shape_function import ShapeFunction
from isobrew.runtime.storage import ChangeCount, Storage
from isobrew.runtime.tracer import Check, Tracer
from isobrew.runtime.variable import Variable

from .traits import Traits


class Container(Variable):
    """An ONNX sequence or optional, which the host holds. Its storage only tells the type of its tensors."""

    def __init__(self, kinds: tuple[str, ...], real: Real, dtype: DType) -> None:
        super().__init__((), real, dtype=dtype)
        self.is_optional, self.is_sequence = "optional" in kinds, "sequence" in kinds
        self.value: Array | list[Array] | None = None  # replaced, and never changed in place


class Step(Operation):
    """A Caffe layer or an ONNX node, in its place in a graph."""

    index: int
    type: str
    where: str  # the file and the layer or node, for messages
    traits: Traits
    input_names: Sequence[str] = ()
    output_names: Sequence[str]
    is_input = False  # then the caller fills its outputs
    is_view = False  # then its outputs share its first input's storage

    @property
    def parameters(self) -> Sequence[Variable]:
        return ()

    @property
    def is_pure(self) -> bool:
        """Whether it only computes its outputs: it changes no parameter, touches no file and runs no user's code."""
        return True

    @property
    def is_source(self) -> bool:
        return self.on_host and not self.inputs

    def output_shapes(self, inputs: Sequence[Shape], parameters: Sequence[Shape]) -> list[Shape]:
        """Of a step of the device."""
        raise NotImplementedError

    def reshape(self) -> None:
        """Gives the outputs the shapes that follow from the inputs'."""
        for variable, shape in self.new_shapes(lambda variable: variable.shape).items():
            variable.shape = shape

    def new_shapes(self, shape_of: Callable[[Variable], Shape]) -> dict[Variable, Shape]:
        shapes = self.output_shapes(list(map(shape_of, self.inputs)), list(map(shape_of, self.parameters)))
        return dict(zip(self.outputs, shapes, strict=False))

    def trace_alone(self, shape_of: Callable[[Variable], Shape]) -> Sequence[Tensor] | None:
        """What a device computes for it, from blank inputs. None if it has bodies, which only a pass traces."""
        return ()

    def check_indices(self, tracer: Tracer, operand: int, bad_index: Tensor, limit: int | str, what: str) -> None:
        """Makes the pass fail if `bad_index` is the position of an element of that input."""
        error = functools.partial(self._index_error, operand, limit, what)
        tracer.checks.append(Check(bad_index, self.inputs[operand].storage, error))

    def row_of(self, operand: int, position: int) -> int:
        """The row of the batch that an element of an input belongs to."""
        variable = self.inputs[operand]
        return position * (*variable.shape, 1)[0] // variable.count

    def describe_row(self, operand: int, row: int) -> str | None:
        """Names the record behind a row of an input, if that is known."""
        return None

    def _index_error(self, operand: int, limit: int | str, what: str, position: int) -> InputError:
        variable = self.inputs[operand]
        position = min(position, variable.count - 1)
        value = variable.storage.peek(variable.shape).flat[position]
        origin = self.describe_row(operand, self.row_of(operand, position))
        origin = origin or f'element {position} of "{self.input_names[operand]}"'
        shown = f"{value:g}" if value.dtype.kind == "f" else value
        fault = limit if isinstance(limit, str) else f"is outside the range 0 to {limit - 1}"
        return InputError(f"{self.where}: {what} {shown} ({origin}) {fault}")


AnyStep = TypeVar("AnyStep", bound=Step)


class Graph:
    fuse = True
    steps: Sequence[Step]

    def __init__(self, path: str, name: str, device: Callable[[], Device], real: Real, arithmetic: Arithmetic) -> None:
        """`device` is asked before each use, since pycaffe lets a script switch at any time."""
        self.path, self.name, self.device, self.real = path, name, device, real
        self.arithmetic = arithmetic
        self.variables: dict[str, Variable] = {}
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self.overridable: dict[str, DType] = {}  # constants that a caller may give as inputs
        self.shaped_by_data: Collection[Step] = ()  # which `reshape` leaves out, since only a pass tells their shapes
        self.parameter_changes = ChangeCount()
        self.functions: dict[tuple[Any, ...], Function] = {}
        self.shape_functions: dict[tuple[Step, ...], ShapeFunction] = defaultdict(ShapeFunction)

    @property
    def parameters(self) -> list[Variable]:
        """In the order of the steps. One that steps share counts once."""
        by_storage: dict[Storage, Variable] = {}
        for variable in (variable for step in self.steps for variable in step.parameters):
            by_storage.setdefault(variable.storage, variable)
        return list(by_storage.values())

    def guess_shapes(self) -> dict[str, Shape]:
        """Chooses sizes for the axes that the file leaves open, and returns the shapes of the inputs if there are any.

        Until then, or the first pass, the variables of such a graph have no shapes to rely on.
        """
        return {}

    def reshape(self, steps: Iterable[Step] | None = None) -> None:
        """Passes the inputs' shapes through the graph."""
        for on_host, grouped in itertools.groupby(self.steps if steps is None else steps, lambda step: step.on_host):
            group = tuple(grouped)
            if on_host:
                for step in group:
                    with error_context(step.where):
                        step.reshape()
            else:
                self.shape_functions[group](functools.partial(traced_shapes, group))

    def forward(self, start: int = 0, stop: int | None = None, keep: frozenset[Variable] | None = None) -> None:
        """Runs steps[start:stop]. With `keep`, only those variables can be read afterwards, and memory is reused."""
        self.begin_pass(start, stop)
        self.continue_forward(start, stop, keep)

    def begin_pass(self, start: int = 0, stop: int | None = None) -> None:
        """Called once for a pass, when the inputs are set."""

    def continue_forward(self, start: int, stop: int | None, keep: frozenset[Variable] | None = None) -> None:
        """Runs more of the pass that has begun."""
        self.forward_function(start, stop, keep)(self.device())

    def forward_function(self, start: int, stop: int | None, keep: frozenset[Variable] | None) -> Function:
        key = "forward", start, stop, keep
        if key not in self.functions:
            steps = sources_first(step for step in self.steps[start:stop] if not step.is_input)
            steps = steps if keep is None else without_dead_host_calls(steps, keep)
            self.functions[key] = Function(steps, keep, parameters_are_constant=True, fuse=self.fuse)
        return self.functions[key]

    def stated_axes(self, name: str) -> tuple[int | str | None, ...] | None:
        """What the file says of a variable's shape. A prototxt gives only the sizes to start from."""
        return (None,) * len(self.variables[name].shape)

    def is_in_file(self, name: str) -> bool:
        """Whether the model's file has a variable by that name, unlike one inside an ONNX function."""
        return True

    def require_tensors(self, names: Iterable[str], user: str) -> None:
        for name in names:
            if isinstance(self.variables[name], Container):
                raise Error(f'{self.path}: "{name}" is a sequence or an optional, and {user} takes only tensors')

    def overriding(self, names: Collection[str]) -> "Graph":
        """The graph that takes those of `overridable` as inputs too."""
        raise NotImplementedError

    def recipe(self) -> Callable[[Device], "Graph"]:
        """What makes this graph again, as it now stands. It can be pickled, and reads no model file."""
        raise NotImplementedError

    def is_pure(self) -> bool:
        """Whether a pass depends on its inputs and the parameters alone, and runs no user's code. One must have run."""
        return False

    def replica(self) -> "Graph":
        """Of a pure graph: another with the very same parameters, whose passes may run beside this one's."""
        raise NotImplementedError

    def forget_state(self) -> None:
        """Zeroes what recurrent steps carry from pass to pass."""

    def restart(self) -> None:
        """Makes the next pass the first, whatever has run before."""


def traced_shapes(steps: Iterable[Step], shape_of: Callable[[Variable], Shape]) -> dict[Variable, Shape]:
    """The shapes that steps of the device give their outputs."""
    found: dict[Variable, Shape] = {}

    def latest(variable: Variable) -> Shape:
        return found[variable] if variable in found else shape_of(variable)

    for step in steps:
        with error_context(step.where):
            found.update(step.new_shapes(latest))
    return found


def without_dead_host_calls(steps: Sequence[Step], results: Iterable[Variable]) -> list[Step]:
    """Leaves out the pure host calls that no result depends on, and the steps that read them.

    The device's other dead steps stay: they cost no kernel, and they still check their shapes and indices.
    """
    needed, dead = {variable.storage for variable in results}, set()
    for step in reversed(steps):
        if step.is_pure and needed.isdisjoint(y.storage for y in step.outputs):
            dead.add(step)
        else:
            needed.update(x.storage for x in step.inputs)
    kept, unwritten = [], set[Storage]()
    for step in steps:
        if step in dead and (step.on_host or not unwritten.isdisjoint(x.storage for x in step.inputs)):
            unwritten.update(y.storage for y in step.outputs)
        else:
            kept.append(step)
    return kept


def sources_first(steps: Iterable[AnyStep]) -> list[AnyStep]:
    """Steps without inputs can run at any time, and first they do not cut the device's program in two."""
    return sorted(steps, key=lambda step: not step.is_source)
