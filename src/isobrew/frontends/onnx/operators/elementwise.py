"""Operators that apply one function to each element, broadcasting as NumPy does."""

import functools
from collections.abc import Callable

from isobrew.errors import require
from isobrew.frontends.onnx.operator import Constants, NodeCall, operator
from isobrew.frontends.traits import PowerFormula, Sign
from isobrew.ir import primitives
from isobrew.ir.casts import cast, converted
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
from isobrew.ir.integers import in_order, integer_power, magnitude, quotient, remainder, shifted
from isobrew.ir.primitives import ScalarFunction
from isobrew.ir.remainders import real_remainder
from isobrew.ir.scalar import (
    REAL_KINDS,
    Scalar,
    bits,
    convert,
    from_bits,
    is_finite,
    maximum,
    minimum,
    select,
    sign,
    sqrt,
)
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import BOOL, FLOAT32, FLOAT64, INT64, KINDS, DType
from isobrew.nn.activations import elu, leaky_relu, mish, softsign, swish, thresholded_relu
from isobrew.nn.hyperbolic import expm1

TypedFunction = Callable[..., Scalar]  # takes the elements, and then their type by the keyword `dtype`


def _apply(call: NodeCall, function: ScalarFunction) -> Tensor:
    return primitives.map(function, *call.tensors, dtype=call.node.result_type)


def _function(
    name: str,
    function: ScalarFunction,
    attributes: str = "",
    sign: Sign = "any",
    is_pointwise: bool = True,
    for_integers: TypedFunction | None = None,
) -> None:
    """The function takes the elements, and then the attributes. It serves integers too, unless they have their own."""

    @operator(name, attributes, sign=sign, is_pointwise=is_pointwise)
    def rule(call: NodeCall) -> Tensor:
        if for_integers and (dtype := call.tensors[0].dtype).kind in "iu":
            return _apply(call, functools.partial(for_integers, dtype=dtype))
        return _apply(call, lambda *elements: function(*elements, *(call[key] for key in attributes.split())))


def _ordering(function: Callable[..., Scalar]) -> TypedFunction:
    """Makes a function that compares its elements, or picks one by comparing, right for unsigned ones too."""

    def typed(*elements: Scalar, dtype: DType) -> Scalar:
        result = function(*(in_order(x, dtype) for x in elements))
        return result if result.kind == "bool" else in_order(result, dtype)

    return typed


def _integer_sign(x: Scalar, dtype: DType) -> Scalar:
    return sign(x) if dtype.kind == "i" else cast(~x.equals(0), BOOL, dtype)


def _parametric_relu(x: Scalar, slope: Scalar, dtype: DType = FLOAT32) -> Scalar:
    return x if dtype.kind == "u" else select(x < 0, x * slope, x)


def _chain(function: Callable[[Scalar, Scalar], Scalar]) -> Callable[..., Scalar]:
    return lambda *elements: functools.reduce(function, elements)


_function("Abs", abs, sign="never negative", for_integers=magnitude)
_function("Add", Scalar.__add__, sign="kept")
_function("And", Scalar.__and__)
_function("BitwiseAnd", Scalar.__and__)
_function("BitwiseNot", Scalar.__invert__)
_function("BitwiseOr", Scalar.__or__)
_function("BitwiseXor", Scalar.__xor__)
_function("Ceil", ceil)
_function("Div", Scalar.__truediv__, sign="kept", for_integers=quotient)
_function("Equal", Scalar.equals)
_function("Erf", erf, for_integers=lambda x, dtype: cast(erf(cast(x, dtype, FLOAT32)), FLOAT32, dtype))
_function("Exp", exp, sign="never negative")
_function("Floor", floor)
_function("Greater", Scalar.__gt__, for_integers=_ordering(Scalar.__gt__))
_function("GreaterOrEqual", Scalar.__ge__, for_integers=_ordering(Scalar.__ge__))
_function("HardSwish", hard_swish)
_function("IsNaN", lambda x: ~x.equals(x))
_function("Less", Scalar.__lt__, for_integers=_ordering(Scalar.__lt__))
_function("LessOrEqual", Scalar.__le__, for_integers=_ordering(Scalar.__le__))
_function("Log", log)
_function("Max", _chain(larger), for_integers=_ordering(_chain(larger)))
_function("Mean", lambda *xs: functools.reduce(Scalar.__add__, xs) / len(xs), is_pointwise=False)
_function("Min", _chain(smaller), for_integers=_ordering(_chain(smaller)))
_function("Mish", mish)
_function("Mul", Scalar.__mul__, sign="kept")
_function("Neg", Scalar.__neg__)
_function("Not", Scalar.__invert__)
_function("Or", Scalar.__or__)
_function("PRelu", _parametric_relu, for_integers=_parametric_relu)
_function("Reciprocal", lambda x: 1 / x)
_function("Relu", lambda x: maximum(x, 0.0), sign="never negative")
_function("Round", nearest)
_function("Sigmoid", sigmoid, sign="never negative")
_function("Sign", sign, for_integers=_integer_sign)
_function("Softplus", softplus)
_function("Softsign", softsign)
_function("Sqrt", sqrt, sign="never negative")
_function("Sub", Scalar.__sub__)
_function("Sum", _chain(Scalar.__add__), is_pointwise=False)
_function("Tanh", tanh)
_function("Xor", Scalar.__xor__)
_function("Celu", lambda x, alpha: select(x > 0, x, expm1(x / alpha) * alpha), "alpha")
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


@operator("Where", is_pointwise=True, moves_data=True)
def where(call: NodeCall) -> Tensor:
    return _apply(call, select)


@operator("Cast", "to saturate round_mode", moves_data=True)  # the last two attributes concern only floats of 8 bits
@operator("CastLike", "saturate round_mode", moves_data=True)
def retyped(call: NodeCall) -> Tensor:
    return converted(call.tensors[0], call.node.result_type)


@operator("Identity", moves_data=True)
def identity(call: NodeCall) -> Tensor:
    return call.tensors[0]


@operator("BitCast", "to", moves_data=True)
def reinterpreted(call: NodeCall) -> Tensor:
    old, new = call.tensors[0].dtype, call.node.result_type
    require(old.itemsize == new.itemsize, f"{old} and {new} differ in width")
    if BOOL in (old, new):
        return converted(call.tensors[0], new)

    def same_bits(x: Scalar) -> Scalar:
        word = bits(x) if x.kind in REAL_KINDS else x
        return from_bits(word) if KINDS[new] in REAL_KINDS else word

    return _apply(call, same_bits)


@operator("Dropout", "seed", static="ratio training_mode", outputs=2, moves_data=True)
def dropout(call: NodeCall) -> list[Tensor]:
    require(not call.number("training_mode") or not call.number("ratio", 0.5), "training_mode is not supported")
    (x,) = call.tensors
    return [x, primitives.literal(True, BOOL).broadcast(x.shape)][: len(call.node.outputs)]


@operator("Shrink", "bias lambd", is_pointwise=True)
def shrink(call: NodeCall) -> Tensor:
    (x,), bias, bound = call.tensors, call["bias"], call["lambd"]
    x = x if x.dtype.kind == "f" else converted(x, FLOAT64)
    return primitives.map(lambda x: select(x < -bound, x + bias, select(x > bound, x - bias, 0.0)), x)


@operator("Clip", "min max", is_pointwise=True)
def clip(call: NodeCall) -> Tensor:
    if call.node.version < 11:
        return _apply(call, lambda x: minimum(maximum(x, call["min"]), call["max"]))
    y = call.tensors[0]
    for limit, bound in (maximum, call.optional(1)), (minimum, call.optional(2)):
        if bound:
            require(bound.size == 1, f"a bound must be one number, but has shape {bound.shape}")
            limited = functools.partial(_ordering(limit), dtype=y.dtype)
            y = primitives.map(limited, y, primitives.reshape(bound, ()), dtype=y.dtype)
    return y


def _fixed_power(constant: Constants) -> PowerFormula | None:
    exponent = constant(1)
    if exponent is None or exponent.size != 1 or exponent.item() in (0, 1):
        return None
    return PowerFormula(float(exponent.item()))


def _real_power(x: Scalar, y: Scalar, x_type: DType, y_type: DType) -> Scalar:
    if y_type.kind == "f":
        return convert(power(x, y), x.kind)
    result = power(x, cast(y, y_type, x_type))  # which may round an odd exponent to an even one
    return select((y & 1).equals(1) & (bits(x) < 0), -abs(result), result)


def _integer_power(x: Scalar, y: Scalar, x_type: DType, y_type: DType) -> Scalar:
    if y_type.kind != "f":
        return integer_power(x, y, y_type)
    real = power(cast(x, x_type, FLOAT64), y)
    # A root that is whole must not be cut down for an error in its last place.
    real = select(abs(real - nearest(real)) <= abs(real) * 2.0**-50, nearest(real), real)
    is_whole = truncate(y).equals(y) & (abs(y) < 2.0**63)
    return select(is_whole, integer_power(x, cast(y, y_type, INT64), INT64), cast(real, FLOAT64, x_type))


@operator("Pow", is_pointwise=True, power=_fixed_power)
def raised(call: NodeCall) -> Tensor:
    (x_type, y_type), known = (tensor.dtype for tensor in call.tensors), call.known(1)
    fixed = float(known.item()) if known is not None and known.size == 1 else None
    if x_type.kind != "f":
        return _apply(call, lambda x, y: _integer_power(x, y, x_type, y_type))
    if fixed is not None and (y_type in (FLOAT32, x_type) or (abs(fixed) < 2**24 and (2 * fixed).is_integer())):
        return _apply(call, lambda x, _: sqrt(x) if fixed == 0.5 else power(x, fixed))
    return _apply(call, lambda x, y: _real_power(x, y, x_type, y_type))


@operator("Mod", "fmod", is_pointwise=True)
def modulo(call: NodeCall) -> Tensor:
    dtype, floors = call.node.result_type, not call["fmod"]
    if dtype.kind == "f":
        return _apply(call, lambda a, b: real_remainder(a, b, floors))
    return _apply(call, lambda a, b: remainder(a, b, dtype, floors))


@operator("BitShift", choices={"direction": ("LEFT", "RIGHT")}, is_pointwise=True)
def bit_shift(call: NodeCall) -> Tensor:
    return _apply(call, lambda x, count: shifted(x, count, call.node.result_type, call["direction"] == "LEFT"))


@operator("Gelu", choices={"approximate": ("none", "tanh")}, is_pointwise=True)
def gaussian_unit(call: NodeCall) -> Tensor:
    return _apply(call, gelu_by_tanh if call["approximate"] == "tanh" else gelu)
