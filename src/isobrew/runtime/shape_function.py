"""Works out shapes without running anything. Like a Function, it is traced once for many sizes."""

from collections.abc import Callable, Mapping

from isobrew.ir.tensor import Shape

from .dynamic_axes import InputShapes, ShapeHistory, TrackedTuples
from .variable import Variable

MAX_RULES = 32
ShapeTrace = Callable[[Callable[[Variable], Shape]], Mapping[Variable, Shape]]


class _Rule:
    def __init__(self, history: ShapeHistory, trace: ShapeTrace) -> None:
        self._inputs = inputs = InputShapes(history)
        inputs.sizes.record(lambda: self._trace(trace))
        if inputs.sizes.is_symbolic:
            inputs.compile()

    def _trace(self, trace: ShapeTrace) -> None:
        found = trace(self._inputs.shape)
        self._fixed, self._variables = self._inputs.fixed_shapes(), list(found)
        self._shapes = TrackedTuples(self._inputs.sizes, found.values())

    def apply(self) -> bool:
        inputs = self._inputs
        if inputs.sizes.is_symbolic and not inputs.evaluate(inputs.present_extents()):
            return False
        for variable, shape in self._fixed:
            if variable.shape != shape:
                return False
        for variable, shape in zip(self._variables, self._shapes.read(), strict=True):
            variable.shape = shape
        return True


class ShapeFunction:
    def __init__(self) -> None:
        self._history, self._rules = ShapeHistory(), list[_Rule]()

    def __call__(self, trace: ShapeTrace) -> None:
        """`trace` reads shapes through the function that it is given, and returns the new ones."""
        position = next((k for k, rule in enumerate(self._rules) if rule.apply()), None)
        if position is None:
            self._rules[:] = _Rule(self._history, trace), *self._rules[: MAX_RULES - 1]
            self._rules[0].apply()
        elif position:
            self._rules.insert(0, self._rules.pop(position))
