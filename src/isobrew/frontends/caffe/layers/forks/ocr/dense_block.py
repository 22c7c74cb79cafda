"""caffe_ocr's DenseBlock."""

from collections.abc import Sequence
from typing import NamedTuple

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.core.batch_norm import moving_average
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.extent import greatest
from isobrew.ir.primitives import concatenate, ratio, reshape
from isobrew.ir.scalar import from_bits, maximum, select
from isobrew.ir.tensor import Shape, Tensor
from isobrew.limits import MAX_UNROLLED, within
from isobrew.nn import batch_norm
from isobrew.nn.convolution import convolve, input_gradient, weight_gradient
from isobrew.nn.sequences import reverse
from isobrew.nn.shapes import count, require_images
from isobrew.nn.sliding import Sliding

EPSILON = 1e-5
WINDOW = Sliding((3, 3), (1, 1), (1, 1), (1, 1))
FILTER, SCALE, BIAS, MEAN, VARIANCE = range(5)


class Transition(NamedTuple):
    """What the backward pass needs of one step."""

    normalized: Tensor
    factor: Tensor
    rectified: Tensor
    filters: Tensor


def _turned(filters: Tensor) -> Tensor:
    return primitives.copy(reverse(filters, (2, 3)))


@register("DenseBlock", fork=Fork.OCR)
class DenseBlock(DeviceLayer):
    """`numTransition` times: x = concat(x, convolution(ReLU(batch normalization(x)))), adding `growthRate` channels.

    The parameters are all the filters, then the scales, biases, means and variances, and a divisor of those two that
    counts unless it is 0. The 3x3 filters are a true convolution's, so they are Caffe's turned by half a circle.
    """

    works_in_place, keeps_positions = False, True

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.denseblock_param
        require(not settings.use_BC, "isobrew does not have DenseBlock's use_BC")
        drops = settings.use_dropout and settings.dropout_amount and self.is_training
        require(not drops, "isobrew does not have DenseBlock's use_dropout in training")
        self.steps, growth = settings.numTransition, settings.growthRate
        require(self.steps > 0 and growth > 0, "numTransition and growthRate must be positive")
        within(self.steps, MAX_UNROLLED, "numTransition")
        require(len(bottoms[0]) == 4 and bottoms[0][1], f"its input has shape {bottoms[0]}, but must be 4-axis images")
        widths = [bottoms[0][1] + k * growth for k in range(self.steps)]
        vectors = (settings.BN_Scaler_Filler, True), (settings.BN_Bias_Filler, True), (0.0, False), (1.0, False)
        return [
            *(Parameter((growth, width, *WINDOW.kernel), settings.Filter_Filler) for width in widths),
            *(Parameter((1, width, 1, 1), *kind) for kind in vectors for width in widths),
            Parameter((1,), learns=False),
        ]

    def _statistics(self, call: Call, step: int, x: Tensor) -> list[Tensor]:
        """The mean and the variance. In TRAIN they are the batch's, and move the stored ones."""
        divisor = primitives.map(lambda given: select(given.equals(0), 1.0, given), call.params[-1])
        places = [kind * self.steps + step for kind in (MEAN, VARIANCE)]
        if not self.is_training:
            return [primitives.map(lambda stored, by: stored / by, call.params[k], divisor) for k in places]
        found, population = batch_norm.channel_moments(x), batch_norm.channel_size(x)
        corrections = ratio(1, 1), ratio(population, greatest(population - 1, 1))
        for k, moment, correction in zip(places, found, corrections, strict=True) if x.size else ():
            term = primitives.map(lambda m, c, by: m * from_bits(c) * by, moment, correction, divisor)
            moving_average(call, k, term, 1 - self.settings.moving_average_fraction)
        return found

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), channels, transitions = call.bottoms, call.params[0].shape[1], []
        require_images(x)
        require(x.shape[1] == channels, f"its input has shape {x.shape}, but must have {channels} channels")
        for step in range(self.steps):
            filters, scale, bias = (call.params[kind * self.steps + step] for kind in (FILTER, SCALE, BIAS))
            mean, variance = self._statistics(call, step, x)
            normalized, factor = batch_norm.normalize_channels(x, mean, variance, EPSILON)
            rectified = primitives.map(lambda y: maximum(y, 0.0), batch_norm.scale_channels(normalized, scale, bias))
            transitions.append(Transition(normalized, factor, rectified, _turned(filters)))
            x = concatenate([x, convolve(rectified, transitions[-1].filters, WINDOW, 1, self.arithmetic)], 1)
        call.saved["transitions"] = transitions
        return [x]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (dx,), for_params = top_diffs, {}
        for step, (normalized, factor, rectified, filters) in reversed(list(enumerate(call.saved["transitions"]))):
            growth, channels = filters.shape[:2]
            dnew, scale = dx.part(1, channels, growth), call.params[SCALE * self.steps + step]
            dy = input_gradient(dnew, filters, WINDOW, dx.shape[2:], 1, self.arithmetic)
            dy = primitives.map(lambda y, dy: select(y > 0, dy, 0.0), rectified, dy)
            totals = batch_norm.channel_sums(lambda y, dy: [dy * y, dy], normalized, dy)
            for_params[FILTER, step] = _turned(weight_gradient(rectified, dnew, WINDOW, 1, self.arithmetic))
            for_params[SCALE, step], for_params[BIAS, step] = (reshape(total, scale.shape) for total in totals)
            dy = batch_norm.scale_channels(dy, scale)
            if self.is_training:
                dy = batch_norm.batch_norm_gradient(normalized, dy, factor)
            else:
                dy = batch_norm.scale_channels(dy, factor)
            dx = primitives.add(dx.part(1, 0, channels), dy)
        return [dx, *(for_params[place] for place in sorted(for_params))]

    def flops(self, inputs: Sequence[Shape], parameters: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return 2 * inputs[0][0] * count(inputs[0], 2) * sum(map(count, parameters[: self.steps]))
