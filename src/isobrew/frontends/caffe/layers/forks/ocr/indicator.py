"""crnn.caffe's ContinuationIndicator."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.scalar import to_float
from isobrew.ir.tensor import Tensor


@register("ContinuationIndicator", fork=Fork.CRNN)
class ContinuationIndicator(DeviceLayer):
    """The second bottom of an LSTM whose sequences all start with the batch: 0 in the first step, and 1 after it."""

    bottom_count, sign = (0, 0), "never negative"

    def forward(self, call: Call) -> Sequence[Tensor]:
        settings = self.spec.continuation_indicator_param
        shape = settings.time_step, settings.batch_size
        require(all(shape), "time_step and batch_size must be given and positive")
        return [primitives.map(lambda t: to_float(t > 0), primitives.coordinate(shape, 0))]
