"""happynear's LabelSpecificAdd, the margin of AM-Softmax."""

from collections.abc import Sequence

from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.functions import power
from isobrew.ir.primitives import full, reshape
from isobrew.ir.scalar import Scalar, maximum, minimum, select
from isobrew.ir.tensor import Tensor
from isobrew.nn.margins import at_labels
from isobrew.nn.shapes import count

from .rows import labelled_rows


@register("LabelSpecificAdd", fork=Fork.HAPPYNEAR)
class LabelSpecificAdd(DeviceLayer):
    """y = x + bias at each label where x > -bias, and x elsewhere. The bias may anneal, and is the second top.

    In TEST, y = x and the second top is 0.
    """

    bottom_count, top_count = (2, 2), (1, 2)

    def _annealed(self, earlier_passes: Scalar) -> Scalar:
        settings = self.spec.label_specific_add_param
        t = earlier_passes + settings.iteration
        bias = settings.bias_base + (power(1 + settings.bias_gamma * t, settings.bias_power) - 1)
        return minimum(maximum(bias, settings.bias_min), settings.bias_max)

    def forward(self, call: Call) -> Sequence[Tensor]:
        settings, shape = self.spec.label_specific_add_param, call.bottoms[0].shape
        if not self.is_training:
            return [call.bottoms[0], full((1,), 0.0)]
        anneals = settings.HasField("bias_base")
        bias = primitives.map(self._annealed, call.earlier_passes()) if anneals else full((), settings.bias)
        x, labels = labelled_rows(call, 1, count(shape, 1), count(shape, 1))
        y = at_labels(lambda x, bias: select(x > -bias, x + bias, x), x, labels, bias)
        return [reshape(y, shape), reshape(bias, (1,))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return top_diffs[:1]
