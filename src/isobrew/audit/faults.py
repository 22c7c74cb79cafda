"""Faults that runtimes are known to have, each as what a layer would give under it.

A fault that reproduces another runtime's blob names the cause, and picks the layer out of several that were fused.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from isobrew.frontends.caffe.layers.core.pooling import Pooling
from isobrew.frontends.caffe.layers.forks.senet import Axpy
from isobrew.frontends.graph import Step
from isobrew.ir.types import Array

from . import traits
from .flow import Flow

CUDNN_EPS = 1e-5
Mistake = Callable[[Flow, Step, list[Array], Array], Array]  # from the bottoms and the right top


class Fault(NamedTuple):
    cause: str
    concerns: Callable[[Step], bool]
    mistake: Mistake


def _power_by_logarithm(flow: Flow, step: Step, bottoms: list[Array], y: Array) -> Array:
    power = traits.power(step)
    assert power
    return np.where(power.scale * bottoms[0] + power.shift < 0, np.nan, y)


def _normalizing_by(divisor: Callable[[Array, float], Array]) -> Mistake:
    def mistake(flow: Flow, step: Step, bottoms: list[Array], y: Array) -> Array:
        stored = traits.statistics(step)
        assert stored
        mean, variance = (array.reshape(-1, *[1] * (y.ndim - 2)) for array in stored[:2])
        stretch = np.sqrt((variance + stored.eps) / divisor(variance, stored.eps))
        return flow.apply(step, [mean + (bottoms[0] - mean) * stretch, *bottoms[1:]])[0]

    return mistake


def _is_caffes_average(step: Step) -> bool:
    return isinstance(step.traits, Pooling) and step.traits.averages_windows and len(step.inputs[0].shape) == 4


def _without_padding(flow: Flow, step: Step, bottoms: list[Array], y: Array) -> Array:
    return np.asarray(y / flow.apply(step, [np.ones_like(bottoms[0])])[0])


def _with_overhang(flow: Flow, step: Step, bottoms: list[Array], y: Array) -> Array:
    assert isinstance(step.traits, Pooling)
    sliding = step.traits.sliding
    axes = zip(bottoms[0].shape[2:], y.shape[2:], sliding.kernel, sliding.stride, sliding.pad, strict=True)
    shares = [np.minimum(kernel, n + 2 * pad - stride * np.arange(m)) / kernel for n, m, kernel, stride, pad in axes]
    return np.asarray(y * np.outer(*shares))


def _swapped_axpy(flow: Flow, step: Step, bottoms: list[Array], y: Array) -> Array:
    return flow.apply(step, [bottoms[0], bottoms[2], bottoms[1]])[0]


KNOWN = [
    Fault(
        "it gives NaN for a whole power of a negative number",
        lambda step: bool((power := traits.power(step)) and power.is_whole),
        _power_by_logarithm,
    ),
    Fault(
        f"it raises eps to {CUDNN_EPS:g}, as cuDNN demands",
        lambda step: bool((stored := traits.statistics(step)) and stored.eps < np.float32(CUDNN_EPS)),
        _normalizing_by(lambda variance, eps: variance + CUDNN_EPS),
    ),
    Fault(
        "it takes negative variances as zero",
        lambda step: bool((stored := traits.statistics(step)) and (stored.variance < 0).any()),
        _normalizing_by(lambda variance, eps: np.maximum(variance, 0) + eps),
    ),
    Fault(
        "its divisor leaves out the padding",
        lambda step: step.traits.averages_windows,
        _without_padding,
    ),
    Fault("its divisor counts what hangs over the padded image", _is_caffes_average, _with_overhang),
    Fault("it computes a * y + x, not a * x + y", lambda step: isinstance(step.traits, Axpy), _swapped_axpy),
]


def omission(omitted: Step) -> Fault:
    def mistake(flow: Flow, step: Step, bottoms: list[Array], y: Array) -> Array:
        return bottoms[0] if bottoms and bottoms[0].shape == y.shape else y

    return Fault("its result is what it was given, as if it had not run", lambda step: step is omitted, mistake)
