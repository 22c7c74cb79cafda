"""Exports the layers that work element by element."""

import functools
import math

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.core.activations import (
    BNLL,
    ELU,
    AbsVal,
    Clip,
    Exp,
    Log,
    Power,
    ReLU,
    Sigmoid,
    Swish,
    TanH,
    Threshold,
)
from isobrew.frontends.caffe.layers.core.dropout import Dropout
from isobrew.frontends.caffe.layers.core.eltwise import Eltwise
from isobrew.frontends.caffe.layers.core.prelu import PReLU
from isobrew.frontends.caffe.layers.forks.opencv.activations import ACTIVATIONS
from isobrew.frontends.caffe.layers.forks.senet import Axpy
from isobrew.frontends.caffe.layers.forks.ssd.relu6 import ReLU6

from .builder import FLOAT, Edge, ExportedLayer, GraphBuilder, exports


@exports(AbsVal)
def absolute(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Abs", use.x)


@exports(Sigmoid)
def sigmoid(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Sigmoid", use.x)


@exports(TanH)
def tanh(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Tanh", use.x)


def _leaky(g: GraphBuilder, x: Edge, slope: float) -> Edge:
    return g("LeakyRelu", x, alpha=slope) if slope else g("Relu", x)


def fused_relu(g: GraphBuilder, use: ExportedLayer, y: Edge) -> Edge:
    return _leaky(g, y, use.layer.relu.slope) if use.layer.relu.is_on else y


@exports(ReLU)
def relu(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return _leaky(g, use.x, use.spec.relu_param.negative_slope)


@exports(ReLU6)
def relu6(g: GraphBuilder, use: ExportedLayer) -> Edge:
    slope, low, high = use.layer.slope, use.layer.low, use.layer.high
    return g("Min", _leaky(g, use.x, slope), high) if slope else g("Clip", use.x, low, high)


@exports(PReLU)
def prelu(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("PRelu", use.x, use.params[0].reshape(-1, *[1] * (use.rank - 2)))


@exports(ELU)
def elu(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g.affine(g("Elu", use.x, alpha=use.spec.elu_param.alpha), use.layer.gain)


@exports(Clip)
def clip(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Clip", use.x, use.layer.low, use.layer.high)


@exports(Threshold)
def threshold(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Cast", g("Greater", use.x, use.spec.threshold_param.threshold), to=FLOAT)


@exports(Swish)
def swish(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Mul", use.x, g("Sigmoid", g.affine(use.x, use.spec.swish_param.beta)))


def softplus(g: GraphBuilder, x: Edge) -> Edge:
    """Softplus of a large number overflows in some runtimes."""
    return g("Add", g("Relu", x), g("Softplus", g("Neg", g("Abs", x))))


@exports(BNLL, ACTIVATIONS["Softplus"])
def bnll(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return softplus(g, use.x)


@exports(Exp)
def exp(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g("Exp", g.affine(use.x, use.layer.scale, use.layer.shift))


@exports(Log)
def log(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g.affine(g("Log", g.affine(use.x, use.layer.scale, use.layer.shift)), use.layer.base_scale)


@exports(Power)
def power(g: GraphBuilder, use: ExportedLayer) -> Edge:
    """A whole power is multiplications, since some runtimes' Pow gives NaN for a negative base."""
    settings = use.spec.power_param
    if not settings.power or not settings.scale:
        base = g("Expand", settings.shift if settings.power else 1, g("Shape", use.x))
    else:
        base = g.affine(use.x, settings.scale, settings.shift)
    if not math.isfinite(settings.power) or settings.power % 1:
        return g("Sqrt", base) if settings.power == 0.5 else g("Pow", base, settings.power)
    y = base
    for digit in f"{abs(int(settings.power)):b}"[1:]:
        y = g("Mul", y, y)
        y = g("Mul", y, base) if digit == "1" else y
    return g("Reciprocal", y) if settings.power < 0 else y


@exports(Dropout)
def dropout(g: GraphBuilder, use: ExportedLayer) -> Edge:
    require(not use.layer.is_training, "it is in the TRAIN phase, so its result is random")
    require(not use.layer.is_random, "it has sample_weights_test, so its result is random")
    return g.affine(use.x, use.layer.factor)


@exports(Eltwise)
def eltwise(g: GraphBuilder, use: ExportedLayer) -> Edge:
    if use.layer.operation == pb.EltwiseParameter.SUM:
        return functools.reduce(functools.partial(g, "Add"), map(g.affine, use.bottoms, use.layer.coefficients))
    name = pb.EltwiseParameter.EltwiseOp.Name(use.layer.operation)
    op = "Mul" if name == "PROD" else name.title()
    return functools.reduce(functools.partial(g, op), use.bottoms)


@exports(Axpy)
def axpy(g: GraphBuilder, use: ExportedLayer) -> Edge:
    (a, x, y), lacking = use.bottoms, list(range(use.rank, len(use.shapes[1])))
    return g("Add", g("Mul", g("Unsqueeze", a, lacking) if lacking else a, x), y)
