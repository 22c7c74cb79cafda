"""The settings that faults and hazards depend on, read alike from a Caffe layer and from an ONNX node."""

from typing import Any, NamedTuple

import numpy as np

from isobrew.frontends.caffe.layers.core.batch_norm import BN, BatchNorm
from isobrew.frontends.caffe.net.step import Step
from isobrew.ir.types import Array

from .flow import parameters


class Power(NamedTuple):
    """y = (shift + scale * x)^exponent."""

    exponent: float
    scale: float = 1.0
    shift: float = 0.0

    @property
    def is_whole(self) -> bool:
        return self.exponent.is_integer()


class Statistics(NamedTuple):
    """What a batch normalization has stored for each channel."""

    mean: Array
    variance: Array
    eps: float


def _constant(step: Step, operand: int) -> Array | None:
    """An ONNX node's operand, unless it is computed."""
    layer: Any = step.layer
    return dict(zip(layer.parameters, parameters(step), strict=True)).get(layer.node.operands[operand])


def power(step: Step) -> Power | None:
    """Powers of 0 and 1 are left out, since no runtime computes them."""
    found = None
    if step.layer.type == "Power":
        given = step.layer.spec.power_param
        found = Power(given.power, given.scale, given.shift)
    elif step.layer.type == "onnx::Pow" and (exponent := _constant(step, 1)) is not None and exponent.size == 1:
        found = Power(float(exponent.item()))
    return found if found and found.exponent not in (0, 1) else None


def statistics(step: Step) -> Statistics | None:
    layer: Any = step.layer
    if layer.type == "onnx::BatchNormalization":
        mean, variance, eps = _constant(step, 3), _constant(step, 4), layer.node.attributes["epsilon"]
    elif isinstance(layer, BatchNorm) and layer.uses_stored:
        (mean, variance, (weight,), *_), eps = parameters(step), layer.eps
        share = 1.0 if layer.is_nvidia else 1 / np.array([weight], np.float64) if weight else 0.0
        mean, variance = mean * share, variance * share
    elif isinstance(layer, BN) and layer.uses_stored and len(layer.blobs) == 4:
        (mean, variance), eps = parameters(step)[2:], layer.eps
    else:
        return None
    if mean is None or variance is None:
        return None
    return Statistics(mean.astype(np.float64).ravel(), variance.astype(np.float64).ravel(), eps)
