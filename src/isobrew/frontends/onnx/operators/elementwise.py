"""Operators that apply one function to each element, broadcasting as NumPy does."""

import functools
from collections.abc import Callable

from isobrew.errors import require
from isobrew.frontends.onnx.file import Type
from isobrew.frontends.onnx.operator import NodeCall, operator, through_layer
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
    larger,
    log,
    nearest,
    power,
    sigmoid,
    smaller,
    tanh,
    truncate,
)
from isobrew.ir.primitives import ScalarFunction
from isobrew.ir.scalar import (
    Operand,
    Scalar,
    constant,
    fma,
    is_finite,
    maximum,
    minimum,
    select,
    sign,
    sqrt,
    to_float,
    to_int,
)
from isobrew.ir.tensor import Tensor


def held_as(x: Scalar, dtype: Type) -> Scalar:
    """A number or a condition as the float that stands for it in a tensor of that type."""
    if x.kind == "bool":
        return to_float(x)
    if dtype.kind == "f":
        return x
    if dtype.kind == "b":
        return to_float(~x.equals(0))
    if dtype.itemsize > 2:
        return truncate(x)
    span = 256**dtype.itemsize  # narrow integers wrap around
    offset = span // 2 if dtype.kind == "i" else 0
    return to_float(((to_int(x) + offset) & (span - 1)) - offset)


def _apply(call: NodeCall, function: ScalarFunction, *tensors: Tensor) -> Tensor:
    def typed(*elements: Scalar) -> Scalar:
        result = function(*elements)
        return held_as(result if isinstance(result, Scalar) else constant(result), call.node.result_type)

    return primitives.map(typed, *(tensors or call.tensors))


def _function(name: str, function: ScalarFunction, attributes: str = "") -> None:
    """The function takes the elements, and then the attributes."""

    @operator(name, attributes)
    def rule(call: NodeCall) -> Tensor:
        return _apply(call, lambda *elements: function(*elements, *(call[key] for key in attributes.split())))


def _chain(function: Callable[[Scalar, Scalar], Scalar]) -> ScalarFunction:
    return lambda *elements: functools.reduce(function, elements)


FUNCTIONS: dict[str, ScalarFunction] = {
    "Abs": abs,
    "Add": Scalar.__add__,
    "And": lambda a, b: (a > 0) & (b > 0),
    "Ceil": ceil,
    "Div": Scalar.__truediv__,
    "Equal": Scalar.equals,
    "Erf": erf,
    "Exp": exp,
    "Floor": floor,
    "Greater": Scalar.__gt__,
    "GreaterOrEqual": Scalar.__ge__,
    "HardSwish": hard_swish,
    "IsNaN": lambda x: ~x.equals(x),
    "Less": Scalar.__lt__,
    "LessOrEqual": Scalar.__le__,
    "Log": log,
    "Max": _chain(larger),
    "Mean": lambda *xs: functools.reduce(Scalar.__add__, xs) / len(xs),
    "Min": _chain(smaller),
    "Mul": Scalar.__mul__,
    "Neg": Scalar.__neg__,
    "Not": lambda x: x.equals(0),
    "Or": lambda a, b: (a > 0) | (b > 0),
    "PRelu": lambda x, slope: select(x < 0, x * slope, x),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: maximum(x, 0.0),
    "Round": nearest,
    "Sigmoid": sigmoid,
    "Sign": sign,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sqrt": sqrt,
    "Sub": Scalar.__sub__,
    "Sum": _chain(Scalar.__add__),
    "Tanh": tanh,
    "Where": lambda condition, a, b: select(condition > 0, a, b),
    "Xor": lambda a, b: ~a.equals(b),
}
for _name, _plain in FUNCTIONS.items():
    _function(_name, _plain)
_function("HardSigmoid", hard_sigmoid, "alpha beta")
_function("ThresholdedRelu", lambda x, alpha: select(x > alpha, x, 0.0), "alpha")
_function(
    "IsInf",
    lambda x, below, above: ~is_finite(x) & (((x < 0) & bool(below)) | ((x > 0) & bool(above))),
    "detect_negative detect_positive",
)


@operator("Cast", "to saturate round_mode")  # the last two concern only floats of 8 bits
@operator("CastLike", "saturate round_mode")
def cast(call: NodeCall) -> Tensor:
    x = call.tensors[0]
    return x if call.node.result_type.kind == "f" else _apply(call, lambda x: x, x)


@operator("Identity")
def identity(call: NodeCall) -> Tensor:
    return call.tensors[0]


@operator("Dropout", "seed", settings="ratio training_mode")
def dropout(call: NodeCall) -> Tensor:
    require(not call.number("training_mode") or not call.number("ratio", 0.5), "training_mode is not supported")
    return call.tensors[0]


@operator("Clip", "min max")
def clip(call: NodeCall) -> Tensor:
    if call.node.version < 11:
        return _apply(call, lambda x: minimum(maximum(x, call["min"]), call["max"]))
    y = call.tensors[0]
    for limit, bound in (maximum, call.optional(1)), (minimum, call.optional(2)):
        if bound:
            require(bound.size == 1, f"a bound must be one number, but has shape {bound.shape}")
            y = primitives.map(limit, y, primitives.reshape(bound, ()))
    return y


@operator("Pow")
def raised(call: NodeCall) -> Tensor:
    known, is_whole = call.known(1), call.node.result_type.kind != "f"
    fixed = float(known.item()) if known is not None and known.size == 1 else None

    def function(x: Scalar, y: Scalar) -> Operand:
        result = sqrt(x) if fixed == 0.5 else power(x, y if fixed is None else fixed)
        # A whole power of a whole number must not be cut down for an error in its last place.
        return select(truncate(y).equals(y) & (y > 0), nearest(result), result) if is_whole else result

    return _apply(call, function)


@operator("Mod", "fmod")
def remainder(call: NodeCall) -> Tensor:
    """It has the sign of the dividend with `fmod`, and else of the divisor."""

    def function(a: Scalar, b: Scalar) -> Scalar:
        rest, side = a, sign(a if call["fmod"] else b)
        for _ in range(6):  # each round is exact, and takes 23 bits or more off the quotient
            rest = select(abs(rest) < abs(b), rest, fma(-truncate(rest / b), b, rest))
        return select(rest * side < 0, fma(abs(b), side, rest), abs(rest) * side)

    return _apply(call, function)


@operator("Gelu", choices={"approximate": ("none", "tanh")})
def gaussian_unit(call: NodeCall) -> Tensor:
    return _apply(call, gelu_by_tanh if call["approximate"] == "tanh" else gelu)


@operator("LeakyRelu", "alpha")
def leaky_relu(call: NodeCall) -> Tensor:
    return through_layer("ReLU", call.tensors[0], relu_param={"negative_slope": call["alpha"]})


@operator("Elu", "alpha")
@operator("Selu", "alpha gamma")
def elu(call: NodeCall) -> Tensor:
    y = through_layer("ELU", call.tensors[0], elu_param={"alpha": call["alpha"]})
    return y if call["gamma"] is None else primitives.map(lambda y: y * call["gamma"], y)


@operator("Swish", "alpha")
def swish(call: NodeCall) -> Tensor:
    return through_layer("Swish", call.tensors[0], swish_param={"beta": call["alpha"]})


@operator("Softplus")
def softplus(call: NodeCall) -> Tensor:
    return through_layer("BNLL", call.tensors[0])


@operator("Mish")
def mish(call: NodeCall) -> Tensor:
    return primitives.map(lambda x, soft: x * tanh(soft), call.tensors[0], through_layer("BNLL", call.tensors[0]))
