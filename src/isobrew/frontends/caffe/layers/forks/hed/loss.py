"""HED's SigmoidCrossEntropyLoss."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import Call, Parameter
from isobrew.frontends.caffe.layers.losses.base import Loss
from isobrew.frontends.caffe.layers.losses.targets import paired
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import namesake
from isobrew.ir import primitives
from isobrew.ir.functions import sigmoid
from isobrew.ir.scalar import Scalar, select
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.losses import balancing_weights, grand_total, known_count, sigmoid_cross_entropy


@namesake("SigmoidCrossEntropyLoss", Fork.HED)
class BalancedSigmoidLoss(Loss):
    """loss = sum w cross_entropy(sigmoid(x), t) / N, where w is the share of the other kind of target in that image.

    A target other than 0 and 1 gives no loss and no gradient.
    """

    labels = 1

    @classmethod
    def may_be_meant(cls, spec: Message, net: Message) -> bool:
        return bool(net.align_crops and not spec.HasField("loss_param"))

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        given = [field.name for field, _ in self.spec.loss_param.ListFields()]
        require(not given, f"HED's loss takes no {', '.join(given)}: it counts 0 and 1, and divides by the batch size")
        return ()

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        def term(x: Scalar, target: Scalar, w: Scalar) -> Scalar:
            return select(w > 0, sigmoid_cross_entropy(x, target) * w, 0.0)

        x, targets = paired(call)
        operands = call.saved["operands"] = x, targets, balancing_weights(targets)
        return grand_total(term, *operands), known_count(x.shape[0])

    def gradients(self, call: Call, weight: Tensor) -> Sequence[Tensor | None]:
        def gradient(x: Scalar, target: Scalar, w: Scalar, scale: Scalar) -> Scalar:
            return select(w > 0, (sigmoid(x) - target) * w * scale, 0.0)

        return [primitives.map(gradient, *call.saved["operands"], weight)]
