"""The MVN layer."""

from collections.abc import Sequence

from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, register
from isobrew.ir import primitives
from isobrew.ir.primitives import ScalarFunction, integers, reshape
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import sqrt, to_float
from isobrew.ir.tensor import Tensor
from isobrew.nn.shapes import count


@register("MVN")
class MVN(DeviceLayer):
    """y = (x - mean) / (deviation + eps), over each channel of a sample or, `across_channels`, over all of it.

    As in Caffe, y is padded to four axes (but not in place), and the gradient takes eps to be negligible.
    """

    def _mean(self, term: ScalarFunction, *tensors: Tensor) -> Tensor:
        shape, first = tensors[0].shape, 1 if self.spec.mvn_param.across_channels else 2
        amount = sum_of(term, *tensors, axes=range(first, len(shape)))
        return primitives.map(lambda a, n: a / to_float(n), amount, integers((), (), count(shape, first)))

    def _centred(self, x: Tensor) -> Tensor:
        return primitives.map(lambda a, mean: a - mean, x, self._mean(lambda a: a, x))

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), settings = call.bottoms, self.spec.mvn_param
        y = self._centred(x if self.spec.top == self.spec.bottom else reshape(x, x.shape + (1,) * (4 - x.ndim)))
        if not settings.normalize_variance:
            return [y]
        spread = call.saved["spread"] = primitives.map(lambda v: sqrt(v) + settings.eps, self._mean(lambda a: a * a, y))
        return [primitives.map(lambda a, s: a / s, y, spread)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (y,), (dy,) = call.tops, top_diffs
        dx = self._centred(dy)
        if self.spec.mvn_param.normalize_variance:
            along = self._mean(lambda a, d: a * d, y, dy)
            dx = primitives.map(lambda d, a, m, s: (d - a * m) / s, dx, y, along, call.saved["spread"])
        return [reshape(dx, call.bottoms[0].shape)]
