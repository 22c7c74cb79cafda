"""Losses that hold one blob against another of its size."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import Call
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.functions import sigmoid
from isobrew.ir.primitives import reshape
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import Scalar, maximum, select, sqrt, to_float, to_int
from isobrew.ir.tensor import Tensor
from isobrew.nn.losses import grand_total, is_counted, known_count, sigmoid_cross_entropy

from .base import Loss


def paired(call: Call) -> tuple[Tensor, Tensor]:
    """The first two bottoms, in the shape of the first."""
    a, b = call.bottoms[:2]
    require(a.size == b.size, f"its bottoms of shapes {a.shape} and {b.shape} differ in size")
    return a, reshape(b, a.shape)


def _opposed(call: Call, slope: Tensor) -> list[Tensor]:
    """Both gradients of a function of a - b."""
    a, b = paired(call)
    da = primitives.map(lambda p, q, s: (p - q) * s, a, b, slope)
    return [da, reshape(primitives.map(lambda d: -d, da), call.bottoms[1].shape)]


def _squared_gap(a: Scalar, b: Scalar) -> Scalar:
    return (a - b) * (a - b)


@register("EuclideanLoss")
class EuclideanLoss(Loss):
    """loss = sum (a - b)^2 / 2N. Any number of axes will do, where Caffe aborts above four."""

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        a, b = paired(call)
        return primitives.map(lambda s: s * 0.5, grand_total(_squared_gap, a, b)), known_count(a.shape[0])

    def gradients(self, call: Call, weight: Tensor) -> Sequence[Tensor | None]:
        return _opposed(call, weight)


@register("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(Loss):
    """loss = -sum (t log p + (1 - t) log(1 - p)) / count, with p = sigmoid(x). The count is N by default."""

    labels = 1
    default_normalization = pb.LossParameter.BATCH_SIZE

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        def term(x: Scalar, target: Scalar) -> Scalar:
            return select(is_counted(target, self.ignored), sigmoid_cross_entropy(x, target), 0.0)

        x, targets = paired(call)
        return grand_total(term, x, targets), self.normalizer(targets, x.shape[0])

    def gradients(self, call: Call, weight: Tensor) -> Sequence[Tensor | None]:
        def gradient(x: Scalar, target: Scalar, w: Scalar) -> Scalar:
            return select(is_counted(target, self.ignored), (sigmoid(x) - target) * w, 0.0)

        return [primitives.map(gradient, *paired(call), weight)]


@register("ContrastiveLoss")
class ContrastiveLoss(Loss):
    """loss = sum (d^2 if the pair is labelled similar, else max(margin - d, 0)^2) / 2N, with d = |a - b|.

    `legacy_version` has max(margin - d^2, 0) instead. As in Caffe, the gradient divides by d + 1e-4 rather than d.
    """

    labels = 2
    bottom_count = (3, 3)

    def _shortfall(self, squared: Scalar) -> Scalar:
        settings = self.spec.contrastive_loss_param
        return maximum(settings.margin - (squared if settings.legacy_version else sqrt(squared)), 0)

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        def term(squared: Scalar, label: Scalar) -> Scalar:
            short = self._shortfall(squared)
            apart = short if self.spec.contrastive_loss_param.legacy_version else short * short
            return select(to_int(label).equals(0), apart, squared) * 0.5

        (a, b), labels = paired(call), call.bottoms[2]
        require(labels.size == a.shape[0], f"it needs one label for each of {a.shape[0]} pairs, not {labels.shape}")
        squared = sum_of(_squared_gap, a, b, axes=range(1, a.ndim))
        call.saved["operands"] = squared, reshape(labels, squared.shape)
        return grand_total(term, *call.saved["operands"]), known_count(a.shape[0])

    def gradients(self, call: Call, weight: Tensor) -> Sequence[Tensor | None]:
        def slope(squared: Scalar, label: Scalar, w: Scalar) -> Scalar:
            short = self._shortfall(squared)
            legacy = self.spec.contrastive_loss_param.legacy_version
            push = to_float(short > 0) if legacy else short / (sqrt(squared) + 1e-4)
            return select(to_int(label).equals(0), -push * w, w)

        return _opposed(call, primitives.map(slope, *call.saved["operands"], weight))
