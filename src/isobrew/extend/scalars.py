"""Functions of numbers. Each takes the scalars of an `elementwise` formula, or tensors."""

from collections.abc import Callable
from typing import Any

from isobrew.ir import functions, scalar
from isobrew.ir.scalar import Scalar

from .tensor import Tensor, apply, is_true


def _call(function: Callable[..., Scalar], *operands: Any) -> Any:
    return apply(function, *operands) if any(isinstance(x, Tensor) for x in operands) else function(*operands)


def exp(x: Any) -> Any:
    return _call(functions.exp, x)


def log(x: Any) -> Any:
    return _call(functions.log, x)


def tanh(x: Any) -> Any:
    return _call(functions.tanh, x)


def sqrt(x: Any) -> Any:
    return _call(scalar.sqrt, x)


def sigmoid(x: Any) -> Any:
    """1 / (1 + e^-x). Far below 0, where e^-x would overflow and make the gradient NaN, it is e^x."""
    return _call(lambda x: scalar.select(x < -80, functions.exp(x), functions.sigmoid(x)), x)


def power(x: Any, y: Any) -> Any:
    return _call(functions.power, x, y)


def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    return _call(scalar.fma, a, b, c)


def maximum(x: Any, bound: Any) -> Any:
    """x, unless it is below the bound. A NaN in x stays."""
    return _call(scalar.maximum, x, bound)


def minimum(x: Any, bound: Any) -> Any:
    """x, unless it is above the bound. A NaN in x stays."""
    return _call(scalar.minimum, x, bound)


def select(condition: Any, a: Any, b: Any) -> Any:
    """a where the condition holds, and b elsewhere. A tensor holds where it is not 0."""
    if any(isinstance(x, Tensor) for x in (condition, a, b)):
        return apply(lambda condition, a, b: scalar.select(is_true(condition), a, b), condition, a, b)
    return scalar.select(condition, a, b)
