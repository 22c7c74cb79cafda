"""The functions of one number that OpenCV has as layers."""

from collections.abc import Callable, Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, Parameter
from isobrew.frontends.caffe.layers.formula import Formula
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.functions import (
    ceil,
    erf,
    exp,
    floor,
    gelu,
    gelu_by_tanh,
    hard_sigmoid,
    hard_swish,
    nearest,
    sigmoid,
    softplus,
)
from isobrew.ir.scalar import Operand, Scalar, fma, select, sign, sqrt
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.activations import elu, mish, softsign, thresholded_relu
from isobrew.nn.circular import acos, asin, atan, cos, sin, tan
from isobrew.nn.hyperbolic import acosh, asinh, atanh, cosh, sinh

# A function takes x, then by name the fields of its type's block in BLOCKS.
FUNCTIONS: dict[str, Callable[..., Operand]] = {
    "Acos": acos,
    "Acosh": acosh,
    "Asin": asin,
    "Asinh": asinh,
    "Atan": atan,
    "Atanh": atanh,
    "Ceil": ceil,
    "Celu": lambda x, alpha: select(x > 0, x, (exp(x / alpha) - 1) * alpha),
    "Cos": cos,
    "Cosh": cosh,
    "Erf": erf,
    "Floor": floor,
    "Gelu": gelu,
    "GeluApproximation": gelu_by_tanh,
    "HardSigmoid": hard_sigmoid,
    "HardSwish": hard_swish,
    "Identity": lambda x: x,
    "Mish": mish,
    "Not": lambda x: floor(1 - x),
    "Reciprocal": lambda x: 1 / x,
    "Round": nearest,
    "Selu": elu,
    "Shrink": lambda x, bias, lambd: select(x > lambd, x - bias, select(x < -lambd, x + bias, 0.0)),
    "Sign": sign,
    "Sin": sin,
    "Sinh": sinh,
    "Softplus": softplus,
    "Softsign": softsign,
    "Sqrt": sqrt,
    "Tan": tan,
    "ThresholdedRelu": thresholded_relu,
}
BLOCKS = {
    "Celu": "celu_param",
    "HardSigmoid": "hard_sigmoid_param",
    "Selu": "selu_param",
    "Shrink": "shrink_param",
    "ThresholdedRelu": "thresholded_relu_param",
}
# The other slopes are derived. These functions are pieced together, and a derived slope would be wrong at the seams.
SLOPES: dict[str, Callable[[Scalar], Operand]] = {
    "Acos": lambda x: -1 / sqrt((1 - x) * (1 + x)),
    "Acosh": lambda x: 1 / (sqrt(x - 1) * sqrt(x + 1)),
    "Asin": lambda x: 1 / sqrt((1 - x) * (1 + x)),
    "Asinh": lambda x: 1 / sqrt(fma(x, x, 1.0)),
    "Atan": lambda x: 1 / fma(x, x, 1.0),
    "Atanh": lambda x: 1 / ((1 - x) * (1 + x)),
    "Cos": lambda x: -sin(x),
    "Cosh": sinh,
    "Sin": cos,
    "Sinh": cosh,
    "Softplus": sigmoid,
    "Tan": lambda x: 1 / (cos(x) * cos(x)),
}


class Activation(Formula):
    """y = FUNCTIONS[type](x)."""

    has_settings = False
    keeps_positions = True

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        block = getattr(self.spec, BLOCKS[self.type]) if self.type in BLOCKS else None
        if self.type == "HardSigmoid" and self.spec.HasField("hardsigmoid_param"):
            require(not self.spec.HasField(BLOCKS[self.type]), "give hard_sigmoid_param or hardsigmoid_param, not both")
            block = self.spec.hardsigmoid_param
        self.settings = {name: getattr(block, name) for name in block.DESCRIPTOR.fields_by_name} if block else {}
        require(self.type != "Celu" or self.settings["alpha"], "alpha must not be 0")
        return ()

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        if self.type not in SLOPES:
            return super().backward(call, *top_diffs)
        return [primitives.map(lambda x, dy: dy * SLOPES[self.type](x), call.bottoms[0], top_diffs[0])]


ACTIVATIONS: dict[str, type[Activation]] = {
    name: register(name, fork=Fork.OPENCV)(type(name, (Activation,), {"formula": function, "__module__": __name__}))
    for name, function in FUNCTIONS.items()
}


@register("HSigmoid", fork=Fork.MOBILENET_V3)
class HSigmoid(Activation):
    """y = min(max(x + 3, 0), 6) / 6, as in PyTorch. HardSigmoid's default slope is ONNX's 0.2 instead."""

    formula = staticmethod(lambda x: hard_sigmoid(x, 1 / 6, 0.5))


@register("HSwish", fork=Fork.MOBILENET_V3)
class HSwish(Activation):
    """HardSwish."""

    formula = hard_swish
