"""A layer type made from a user's function of the scalar language, whose gradients are derived from it."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import ClassVar

from isobrew.errors import ModelWarning, require
from isobrew.ir import primitives
from isobrew.ir.reduction import total
from isobrew.ir.scalar import Operand, Scalar, constant
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.derivatives import derivative

from .base import Call, DeviceLayer, Parameter


class Formula(DeviceLayer):
    """y = formula(*bottoms, **settings) at each position. The bottoms broadcast as in NumPy."""

    formula: ClassVar[Callable[..., Operand]]
    has_settings = True
    is_pointwise = True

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
        for block in (field.name for field, _ in self.spec.ListFields() if field.name.endswith("_param")):
            message = f'layer "{self.name}": the type {self.type} from {self.added_by} does not read {block}'
            warnings.warn(message, ModelWarning, stacklevel=2)  # the first release let such a block pass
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
