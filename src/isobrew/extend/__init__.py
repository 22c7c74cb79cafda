"""Adds layer types that run on every device with the same bits. See docs/extending.md.

The names below are public, and the modules that they come from are not.
"""

from isobrew.ir.scalar import Scalar

from .defining import elementwise, register
from .layer import Layer, Parameter
from .loading import load_plugins
from .operations import arange, concatenate, convolve, deconvolve, floor, pad, stop_gradient, take_along_axis, windows
from .scalars import exp, fma, log, maximum, minimum, power, select, sigmoid, sqrt, tanh
from .tensor import Tensor

__all__ = [
    "Layer",
    "Parameter",
    "Scalar",
    "Tensor",
    "arange",
    "concatenate",
    "convolve",
    "deconvolve",
    "elementwise",
    "exp",
    "floor",
    "fma",
    "load_plugins",
    "log",
    "maximum",
    "minimum",
    "pad",
    "power",
    "register",
    "select",
    "sigmoid",
    "sqrt",
    "stop_gradient",
    "take_along_axis",
    "tanh",
    "windows",
]
