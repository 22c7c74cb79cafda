"""Operators that apply one function to each element, broadcasting as NumPy does."""

import functools
from collections.abc import Callable

from isobrew.errors import require
from isobrew.frontends.onnx.file import Type
from isobrew.frontends.onnx.operator import Constants, NodeCall, operator
from isobrew.frontends.traits import PowerFormula, Sign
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
    softplus,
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
from isobrew.nn.activations import elu, leaky_relu, mish, softsign, swish, thresholded_relu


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


def _function(
    name: str, function: ScalarFunction, attributes: str = "", sign: Sign = "any", is_pointwise: bool = True
) -> None:
    """The function takes the elements, and then the attributes."""

    @operator(name, attributes, sign=sign, is_pointwise=is_pointwise)
    def rule(call: NodeCall) -> Tensor:
        return _apply(call, lambda *elements: function(*elements, *(call[key] for key in attributes.split())))


def _chain(function: Callable[[Scalar, Scalar], Scalar]) -> ScalarFunction:
    return lambda *elements: functools.reduce(function, elements)


_function("Abs", abs, sign="never negative")
_function("Add", Scalar.__add__, sign="kept")
_function("And", lambda a, b: (a > 0) & (b > 0))
_function("Ceil", ceil)
_function("Div", Scalar.__truediv__, sign="kept")
_function("Equal", Scalar.equals)
_function("Erf", erf)
_function("Exp", exp, sign="never negative")
_function("Floor", floor)
_function("Greater", Scalar.__gt__)
_function("GreaterOrEqual", Scalar.__ge__)
_function("HardSwish", hard_swish)
_function("IsNaN", lambda x: ~x.equals(x))
_function("Less", Scalar.__lt__)
_function("LessOrEqual", Scalar.__le__)
_function("Log", log)
_function("Max", _chain(larger))
_function("Mean", lambda *xs: functools.reduce(Scalar.__add__, xs) / len(xs), is_pointwise=False)
_function("Min", _chain(smaller))
_function("Mish", mish)
_function("Mul", Scalar.__mul__, sign="kept")
_function("Neg", Scalar.__neg__)
_function("Not", lambda x: x.equals(0))
_function("Or", lambda a, b: (a > 0) | (b > 0))
_function("PRelu", lambda x, slope: select(x < 0, x * slope, x))
_function("Reciprocal", lambda x: 1 / x)
_function("Relu", lambda x: maximum(x, 0.0), sign="never negative")
_function("Round", nearest)
_function("Sigmoid", sigmoid, sign="never negative")
_function("Sign", sign)
_function("Softplus", softplus)
_function("Softsign", softsign)
_function("Sqrt", sqrt, sign="never negative")
_function("Sub", Scalar.__sub__)
_function("Sum", _chain(Scalar.__add__), is_pointwise=False)
_function("Tanh", tanh)
_function("Where", lambda condition, a, b: select(condition > 0, a, b))
_function("Xor", lambda a, b: ~a.equals(b))
_function("Elu", elu, "alpha")
_function("Selu", elu, "alpha gamma")
_function("LeakyRelu", leaky_relu, "alpha")
_function("Swish", swish, "alpha")
_function("HardSigmoid", hard_sigmoid, "alpha beta", sign="never negative")
_function("ThresholdedRelu", thresholded_relu, "alpha")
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


@operator("Dropout", "seed", static="ratio training_mode")
def dropout(call: NodeCall) -> Tensor:
    require(not call.number("training_mode") or not call.number("ratio", 0.5), "training_mode is not supported")
    return call.tensors[0]


@operator("Clip", "min max", is_pointwise=True)
def clip(call: NodeCall) -> Tensor:
    if call.node.version < 11:
        return _apply(call, lambda x: minimum(maximum(x, call["min"]), call["max"]))
    y = call.tensors[0]
    for limit, bound in (maximum, call.optional(1)), (minimum, call.optional(2)):
        if bound:
            require(bound.size == 1, f"a bound must be one number, but has shape {bound.shape}")
            y = primitives.map(limit, y, primitives.reshape(bound, ()))
    return y


def _fixed_power(constant: Constants) -> PowerFormula | None:
    exponent = constant(1)
    if exponent is None or exponent.size != 1 or exponent.item() in (0, 1):
        return None
    return PowerFormula(float(exponent.item()))


@operator("Pow", is_pointwise=True, power=_fixed_power)
def raised(call: NodeCall) -> Tensor:
    known, is_whole = call.known(1), call.node.result_type.kind != "f"
    fixed = float(known.item()) if known is not None and known.size == 1 else None

    def function(x: Scalar, y: Scalar) -> Operand:
        result = sqrt(x) if fixed == 0.5 else power(x, y if fixed is None else fixed)
        # A whole power of a whole number must not be cut down for an error in its last place.
        return select(truncate(y).equals(y) & (y > 0), nearest(result), result) if is_whole else result

    return _apply(call, function)


@operator("Mod", "fmod", is_pointwise=True)
def remainder(call: NodeCall) -> Tensor:
    """It has the sign of the dividend with `fmod`, and else of the divisor."""

    def function(a: Scalar, b: Scalar) -> Scalar:
        rest, side = a, sign(a if call["fmod"] else b)
        for _ in range(6):  # each round is exact, and takes 23 bits or more off the quotient
            rest = select(abs(rest) < abs(b), rest, fma(-truncate(rest / b), b, rest))
        return select(rest * side < 0, fma(abs(b), side, rest), abs(rest) * side)

    return _apply(call, function)


@operator("Gelu", choices={"approximate": ("none", "tanh")}, is_pointwise=True)
def gaussian_unit(call: NodeCall) -> Tensor:
    return _apply(call, gelu_by_tanh if call["approximate"] == "tanh" else gelu)
