"""Adds layer types that run on every device with the same bits. See docs/extending.md."""

import inspect
from collections.abc import Callable
from typing import TypeVar

from .frontends.caffe.layers.base import LAYER_TYPES, register
from .frontends.caffe.layers.forks import OPENCV_TYPES
from .frontends.caffe.layers.formula import Formula
from .ir import functions
from .ir.functions import exp, log, power, tanh
from .ir.scalar import Operand, Scalar, fma, maximum, minimum, select, sqrt

__all__ = [
    "Scalar",
    "elementwise",
    "exp",
    "fma",
    "log",
    "maximum",
    "minimum",
    "power",
    "select",
    "sigmoid",
    "sqrt",
    "tanh",
]

_Function = TypeVar("_Function", bound=Callable[..., Operand])


def sigmoid(x: Scalar) -> Scalar:
    """1 / (1 + e^-x). Far below 0, where e^-x would overflow and make the gradient NaN, it is e^x."""
    return select(x < -80, exp(x), functions.sigmoid(x))


def elementwise(type_name: str) -> Callable[[_Function], _Function]:
    """Makes a function of numbers the layer type of that name, for nets built from now on.

    It has a positional argument for each bottom, and a keyword-only one for each `setting` of the layer.
    """
    if not isinstance(type_name, str):
        raise TypeError('give the layer type a name: @elementwise("Name")')
    # The first release left the names of OpenCV's types free, so programs may have taken them.
    if type_name not in OPENCV_TYPES and not issubclass(LAYER_TYPES.get(type_name, Formula), Formula):
        raise ValueError(f'isobrew has a layer type "{type_name}" already: choose another name')

    def add(function: _Function) -> _Function:
        arguments = inspect.signature(function).parameters.values()
        bottoms = [argument for argument in arguments if argument.kind is not argument.KEYWORD_ONLY]
        if not bottoms or any(a.kind > a.POSITIONAL_OR_KEYWORD or a.default is not a.empty for a in bottoms):
            raise TypeError(f"{type_name} needs a plain argument for each bottom, and any settings after a *")
        members = {"formula": function, "bottom_count": (len(bottoms),) * 2}
        register(type_name, replace=True)(type(type_name, (Formula,), members))
        return function

    return add
