"""What in a model is known to go wrong in other runtimes, found without running it."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from isobrew.frontends.caffe.layers.core.pooling import Pooling
from isobrew.frontends.caffe.net.step import Step

from . import settings
from .faults import CUDNN_EPS
from .flow import Flow, Value, parameters
from .measure import FLOAT32

NEVER_NEGATIVE = {"AbsVal", "BNLL", "Exp", "ReLU6", "Sigmoid", "Softmax", "Threshold"}
NEVER_NEGATIVE |= {f"onnx::{op}" for op in ("Abs", "Exp", "HardSigmoid", "Relu", "Sigmoid", "Softmax", "Sqrt")}
KEEP_SIGN = {"Concat", "Crop", "Dropout", "Flatten", "LRN", "Permute", "Pooling", "ReLU", "Reshape", "Slice", "Tile"}
KEEP_SIGN |= {f"onnx::{op}" for op in ("AveragePool", "Concat", "Flatten", "GlobalAveragePool", "MaxPool", "Reshape")}


class Hazard(NamedTuple):
    layer: str
    kind: str
    detail: str


def hazards(flow: Flow, without_weights: Collection[Step], has_weights: bool) -> Iterator[Hazard]:
    unsigned: set[Value] = set()
    for step in flow.steps:
        reads_signed = not unsigned.issuperset(flow.reads[step.index])
        found = [*_in_settings(step, reads_signed)]
        if step in without_weights:
            found.append(("no weights", "the weights file holds nothing for it, so its values are its fillers'"))
        elif has_weights:
            found += _in_weights(step)
        yield from (Hazard(step.layer.name, *each) for each in found)
        if not _may_be_negative(step, reads_signed):
            unsigned.update(flow.writes[step.index])


def _base_may_be_negative(power: settings.Power, reads_signed: bool) -> bool:
    return power.shift < 0 or power.scale < 0 or (reads_signed and power.scale != 0)


def _may_be_negative(step: Step, reads_signed: bool) -> bool:
    kind, spec = step.layer.type, step.layer.spec
    if power := settings.power(step):
        return power.exponent % 2 == 1 and _base_may_be_negative(power, reads_signed)
    if kind == "Power":
        given = spec.power_param
        return given.power == 1 and _base_may_be_negative(settings.Power(1, given.scale, given.shift), reads_signed)
    if kind == "Eltwise":
        return reads_signed or min(spec.eltwise_param.coeff, default=0) < 0
    if kind in ("onnx::Add", "onnx::Mul", "onnx::Div"):
        return reads_signed or any((array < 0).any() for array in parameters(step))
    if kind == "Clip":
        return bool(spec.clip_param.min < 0 and (reads_signed or spec.clip_param.max < 0))
    if kind in NEVER_NEGATIVE or (kind == "ReLU" and spec.relu_param.negative_slope <= 0):
        return False
    return reads_signed or kind not in KEEP_SIGN


def _in_settings(step: Step, reads_signed: bool) -> Iterator[tuple[str, str]]:
    power = settings.power(step)
    if power and _base_may_be_negative(power, reads_signed):
        where = "where a runtime goes through a logarithm" if power.is_whole else "in every runtime"
        yield "signed power", f"its base may be negative, and the power {power.exponent:g} of that is NaN {where}"
    # As a float32, the usual 1e-5 is just under cuDNN's limit too, but raising that one changes nothing.
    if (stored := settings.statistics(step)) and stored.eps < np.float32(CUDNN_EPS):
        yield "small eps", f"eps is {stored.eps:g}; runtimes on cuDNN refuse that, or raise it to {CUDNN_EPS:g}"
    if isinstance(layer := step.layer, Pooling) and not layer.settings.global_pooling:
        sliding = layer.sliding
        grid, image = (blobs[0].shape[-len(sliding.stride) :] for blobs in (step.tops, step.bottoms))
        axes = zip(grid, sliding.stride, sliding.pad, image, strict=True)
        if any((windows - 1) * stride - pad >= extent for windows, stride, pad, extent in axes):
            yield "windows outside", f"its last windows lie outside the image of {image}; other runtimes drop them"


def _in_weights(step: Step) -> Iterator[tuple[str, str]]:
    if (stored := settings.statistics(step)) and (negative := int((stored.variance < 0).sum())):
        outcome = "gives NaN" if stored.variance.min() + stored.eps < 0 else "magnifies any change in eps or rounding"
        yield (
            "negative variance",
            f"{negative} variance(s) are negative, down to {stored.variance.min():g}, which {outcome}",
        )
    arrays = parameters(step)
    if count := sum(int((~np.isfinite(array)).sum()) for array in arrays):
        yield "non-finite weights", f"{count} of its weights are NaN or infinite"
    if count := sum(int(((array != 0) & (np.abs(array) < FLOAT32.tiny)).sum()) for array in arrays):
        yield "subnormal weights", f"{count} of its weights are subnormal, which slows some processors a hundredfold"
