"""The circular and hyperbolic functions, and their inverses."""

from collections.abc import Callable

from isobrew.frontends.onnx.operator import operator
from isobrew.ir import primitives
from isobrew.ir.scalar import Scalar
from isobrew.nn.circular import acos, asin, atan, cos, sin, tan
from isobrew.nn.hyperbolic import acosh, asinh, atanh, cosh, expm1, log1p, sinh


def _function(name: str, function: Callable[[Scalar], Scalar]) -> None:
    operator(name, is_pointwise=True)(lambda call: primitives.map(function, *call.tensors))


_function("Sin", sin)
_function("Cos", cos)
_function("Tan", tan)
_function("Asin", asin)
_function("Acos", acos)
_function("Atan", atan)
_function("Sinh", sinh)
_function("Cosh", cosh)
_function("Asinh", asinh)
_function("Acosh", acosh)
_function("Atanh", atanh)
_function("Expm1", expm1)
_function("Log1p", log1p)
