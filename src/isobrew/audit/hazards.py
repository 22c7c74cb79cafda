"""What in a model is known to go wrong in other runtimes, found without running it."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from isobrew.frontends.caffe.layers.core.pooling import Pooling
from isobrew.frontends.graph import Step

from . import traits
from .faults import CUDNN_EPS
from .flow import Activation, Flow, parameters


class Hazard(NamedTuple):
    layer: str
    kind: str
    detail: str


def hazards(flow: Flow, without_weights: Collection[Step], has_weights: bool) -> Iterator[Hazard]:
    unsigned: set[Activation] = set()
    for step in flow.steps:
        reads_signed = not unsigned.issuperset(flow.reads[step.index])
        found = [*_in_settings(step, reads_signed)]
        if step in without_weights:
            found.append(("no weights", "the weights file holds nothing for it, so its values are its fillers'"))
        elif has_weights:
            found += _in_weights(step)
        yield from (Hazard(step.name, *each) for each in found)
        if not traits.may_be_negative(step, reads_signed):
            unsigned.update(flow.writes[step.index])


def _in_settings(step: Step, reads_signed: bool) -> Iterator[tuple[str, str]]:
    power = traits.power(step)
    if power and power.base_may_be_negative(reads_signed):
        where = "where a runtime goes through a logarithm" if power.is_whole else "in every runtime"
        yield "signed power", f"its base may be negative, and the power {power.exponent:g} of that is NaN {where}"
    # As a float32, the usual 1e-5 is just under cuDNN's limit too, but raising that one changes nothing.
    if (stored := traits.statistics(step)) and stored.eps < np.float32(CUDNN_EPS):
        yield "small eps", f"eps is {stored.eps:g}; runtimes on cuDNN refuse that, or raise it to {CUDNN_EPS:g}"
    if isinstance(layer := step.traits, Pooling) and not layer.settings.global_pooling:
        sliding = layer.sliding
        grid, image = (blobs[0].shape[-len(sliding.stride) :] for blobs in (step.outputs, step.inputs))
        axes = zip(grid, sliding.stride, sliding.pad, image, strict=True)
        if any((windows - 1) * stride - pad >= extent for windows, stride, pad, extent in axes):
            yield "windows outside", f"its last windows lie outside the image of {image}; other runtimes drop them"


def _in_weights(step: Step) -> Iterator[tuple[str, str]]:
    if (stored := traits.statistics(step)) and (negative := int((stored.variance < 0).sum())):
        outcome = "gives NaN" if stored.variance.min() + stored.eps < 0 else "magnifies any change in eps or rounding"
        yield (
            "negative variance",
            f"{negative} variance(s) are negative, down to {stored.variance.min():g}, which {outcome}",
        )
    arrays = [array for array in parameters(step) if array.dtype.kind == "f"]
    if count := sum(int((~np.isfinite(array)).sum()) for array in arrays):
        yield "non-finite weights", f"{count} of its weights are NaN or infinite"
    wide = (array for array in arrays if array.itemsize > 2)  # float16 is computed in float32
    if count := sum(int(((array != 0) & (np.abs(array) < np.finfo(array.dtype).tiny)).sum()) for array in wide):
        yield "subnormal weights", f"{count} of its weights are subnormal, which slows some processors a hundredfold"
