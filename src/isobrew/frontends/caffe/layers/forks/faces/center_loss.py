"""CenterFace's CenterLoss."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, Parameter
from isobrew.frontends.caffe.layers.losses.base import Loss
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.primitives import gather, reshape
from isobrew.ir.scalar import Scalar
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.losses import grand_total, known_count
from isobrew.nn.margins import center_steps
from isobrew.nn.shapes import axis_of, count

from .rows import labelled_rows


@register("CenterLoss", fork=Fork.CENTERFACE)
class CenterLoss(Loss):
    """sum((x - centre[label])^2) / 2N.

    The centres' diff is the paper's update, not a gradient: it takes no account of the loss's weight.
    """

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.center_loss_param
        require(settings.num_output, "num_output must be given and positive")
        width = count(bottoms[0], axis_of(bottoms[0], settings.axis))
        return [Parameter((settings.num_output, width), settings.center_filler)]

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        x, labels = labelled_rows(call, self.settings.axis, *call.params[0].shape)
        offsets = primitives.map(Scalar.__sub__, x, gather(call.params[0], 0, labels))
        call.saved.update(offsets=offsets, labels=labels)
        return grand_total(lambda d: d * d * 0.5, offsets), known_count(x.shape[0])

    def gradients(self, call: Call, weight: Tensor) -> Sequence[Tensor | None]:
        offsets, labels = call.saved["offsets"], call.saved["labels"]
        dx = reshape(primitives.map(Scalar.__mul__, offsets, weight), call.bottoms[0].shape)
        return [dx, None, center_steps(offsets, labels, self.settings.num_output)]
