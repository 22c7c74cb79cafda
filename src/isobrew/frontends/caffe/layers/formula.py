"""A layer type made from a user's function of the scalar language, whose gradients are derived from it."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import ClassVar

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.functions import log, power
from isobrew.ir.reduction import total
from isobrew.ir.scalar import Operand, Scalar, constant, ordered, select, sign
from isobrew.ir.tensor import Shape, Tensor

from .base import Call, DeviceLayer, Parameter

# For each operation, its derivative by each argument, as a function of its result and its arguments.
PARTIALS: dict[str, Sequence[Callable[..., Operand]]] = {
    "add": [lambda y, a, b: 1, lambda y, a, b: 1],
    "sub": [lambda y, a, b: 1, lambda y, a, b: -1],
    "mul": [lambda y, a, b: b, lambda y, a, b: a],
    "div": [lambda y, a, b: 1 / b, lambda y, a, b: -y / b],
    "fma": [lambda y, a, b, c: b, lambda y, a, b, c: a, lambda y, a, b, c: 1],
    "neg": [lambda y, a: -1],
    "abs": [lambda y, a: sign(a)],
    "sqrt": [lambda y, a: 0.5 / y],
    "exp": [lambda y, a: y],
    "log": [lambda y, a: 1 / a],
    "tanh": [lambda y, a: 1 - y * y],
    "pow": [lambda y, a, b: b * power(a, b - 1), lambda y, a, b: y * log(a)],
}


def derivative(result: Scalar, variable: Scalar) -> Scalar:
    """Worked out from the variable forwards, so that a NaN in the branch that `select` leaves stays there."""
    slopes = {variable: constant(1.0)}
    for node in ordered([result]):
        if node.kind != "float" or slopes.keys().isdisjoint(node.args):
            continue
        if node.op == "select":
            slopes[node] = select(node.args[0], *(slopes.get(arg, 0.0) for arg in node.args[1:]))
        else:
            pairs = zip(node.args, PARTIALS[node.op], strict=True)
            terms = (slopes[arg] * partial(node, *node.args) for arg, partial in pairs if arg in slopes)
            slopes[node] = functools.reduce(Scalar.__add__, terms)
    return slopes.get(result, constant(0.0))


class Formula(DeviceLayer):
    """y = formula(*bottoms, **settings) at each position. The bottoms broadcast as in NumPy."""

    formula: ClassVar[Callable[..., Operand]]
    has_settings = True

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        arguments = inspect.signature(type(self).formula).parameters.values()
        known = {argument.name: argument for argument in arguments if argument.kind is argument.KEYWORD_ONLY}
        self.settings: dict[str, float] = {}
        for setting in self.spec.setting:
            require(setting.name in known, f'unknown setting "{setting.name}"; it takes {", ".join(known) or "none"}')
            require(setting.name not in self.settings, f'the setting "{setting.name}" is given twice')
            require(setting.HasField("value"), f'the setting "{setting.name}" has no value')
            self.settings[setting.name] = setting.value
        for name, argument in known.items():
            require(name in self.settings or argument.default is not argument.empty, f'it needs the setting "{name}"')
        return ()

    def _result(self, *elements: Scalar) -> Scalar:
        return constant(type(self).formula(*elements, **self.settings))

    def forward(self, call: Call) -> Sequence[Tensor]:
        return [primitives.map(self._result, *call.bottoms)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        def gradients(dy: Scalar, *elements: Scalar) -> list[Scalar]:
            return [dy * derivative(self._result(*elements), x) for x in elements]

        found = []
        for x, dx in zip(call.bottoms, primitives.map_many(gradients, *top_diffs, *call.bottoms), strict=True):
            padded = (1,) * (dx.ndim - x.ndim) + x.shape
            repeated = [axis for axis, extent in enumerate(padded) if extent != dx.shape[axis]]
            found.append(primitives.reshape(total(dx, repeated) if repeated else dx, x.shape))
        return found
