"""An exact variant is bound to its inputs' addresses, but a symbolic program before it moves them with each size."""

from collections import defaultdict

from isobrew.ir.tensor import Shape

from .dynamic_axes import DynamicVariable
from .tracer import Tracer
from .variable import Variable

MAX_PLACES = 3  # for one input of one shape, from which on copying it costs less than tracing for each


class MovingInputs:
    def __init__(self) -> None:
        self.variables: list[Variable] = []
        self._offsets: dict[tuple[Variable, Shape], set[int]] = defaultdict(set)

    def note(self, tracer: Tracer) -> None:
        for variable, shape in () if tracer.shapes.sizes.is_symbolic else tracer.shapes.shapes.items():
            value = tracer.input_of(variable.storage)
            if value and type(variable) is DynamicVariable and variable not in self.variables:
                (offsets := self._offsets[variable, shape]).add(tracer.inputs[value].placed.offset)
                if len(offsets) == MAX_PLACES:
                    self.variables.append(variable)

    def settle(self) -> None:
        """Copies those that keep moving to buffers of their own."""
        for variable in self.variables:
            variable.storage.write(variable.storage.peek(variable.shape))
