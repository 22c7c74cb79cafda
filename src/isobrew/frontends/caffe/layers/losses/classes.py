"""Losses of scores against the number of a class."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.blobs import read_blob
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import Call, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.functions import log
from isobrew.ir.primitives import coordinate, gather, reshape
from isobrew.ir.reduction import total
from isobrew.ir.scalar import FLOAT_MIN, Operand, Scalar, maximum, select, sign, to_float, to_int
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.losses import grand_total, is_counted, known_count, nvidia_smoothed_slope, smoothed_slope
from isobrew.nn.shapes import axis_of, count
from isobrew.nn.softmax import softmax, softmax_gradient

from .base import Loss, class_labels

LEAST_PROBABILITY = 1e-20


def _rows(call: Call) -> tuple[Tensor, Tensor]:
    """A row of scores for each sample, and a column of labels."""
    x = call.bottoms[0]
    rows = reshape(x, (x.shape[0], count(x.shape, 1)))
    return rows, class_labels(call, rows.shape, 1)


@register("SoftmaxWithLoss")
class SoftmaxWithLoss(Loss):
    """loss = -sum log p[label] / count, with p = softmax(x), and at least the least normal float.

    A second top gives p and passes gradients back, where Caffe aborts. As in the forks, label_smoothing changes the
    gradient alone.
    """

    labels = 1
    top_count, smooths_labels = (1, 2), True

    def axis(self, shape: Shape) -> int:
        require(self.spec.softmax_param.normalize_type == "Softmax", 'isobrew has only the normalize_type "Softmax"')
        return axis_of(shape, self.spec.softmax_param.axis)

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        x = call.bottoms[0]
        axis = self.axis(x.shape)
        labels = call.saved["labels"] = class_labels(call, x.shape, axis, self.ignored)
        require(0 <= self.spec.loss_param.label_smoothing < 1, "label_smoothing must be at least 0 and below 1")
        p = call.saved["p"] = softmax(x, axis)
        return self.cross_entropy(call, p, labels, axis), self.normalizer(labels, count(x.shape, 0, axis))

    def cross_entropy(self, call: Call, p: Tensor, labels: Tensor, axis: int) -> Tensor:
        def term(chosen: Scalar, label: Scalar, weight: Operand = 1) -> Scalar:
            return select(is_counted(label, self.ignored), -log(maximum(chosen, FLOAT_MIN)) * weight, 0.0)

        return grand_total(term, gather(p, axis, labels), labels, *self._weights(labels, p.shape[axis]))

    def _weights(self, labels: Tensor, classes: int) -> list[Tensor]:
        """SegNet's weight of each label, if the layer has them."""
        settings = self.spec.loss_param
        if not settings.weight_by_label_freqs:
            return []
        given = len(settings.class_weighting)
        require(given == classes, f"it has {given} class_weighting for {classes} classes")
        by_class = reshape(primitives.literal(settings.class_weighting), (classes, *[1] * (labels.ndim - 1)))
        return [gather(by_class, 0, labels)]

    def slope(self, call: Call, p: Tensor, labels: Tensor, axis: int) -> Tensor:
        """The gradient of `cross_entropy` with respect to x."""

        def term(probability: Scalar, label: Scalar, k: Scalar, weight: Operand = 1) -> Scalar:
            is_label = k.equals(to_int(label))
            if smoothing := self.spec.loss_param.label_smoothing:
                formula = nvidia_smoothed_slope if self.net_fork is Fork.NVCAFFE else smoothed_slope
                return formula(probability, is_label, smoothing, int(p.shape[axis])) * weight
            return (probability - to_float(is_label)) * weight

        return primitives.map(term, p, labels, coordinate(p.shape, axis), *self._weights(labels, p.shape[axis]))

    def gradients(self, call: Call, weight: Tensor) -> Sequence[Tensor | None]:
        p, labels = call.saved["p"], call.saved["labels"]
        slope = self.slope(call, p, labels, self.axis(p.shape))
        return [
            primitives.map(
                lambda d, label, w: select(is_counted(label, self.ignored), d * w, 0.0), slope, labels, weight
            )
        ]

    def forward(self, call: Call) -> Sequence[Tensor]:
        return [*super().forward(call), call.saved["p"]]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        found, p = list(super().backward(call, *top_diffs)), call.saved["p"]
        if len(top_diffs) > 1:
            found.append(softmax_gradient(p, top_diffs[1], self.axis(p.shape)))
        return [primitives.add(*filter(None, found))]


@register("InfogainLoss")
class InfogainLoss(SoftmaxWithLoss):
    """loss = -sum H[label, k] log p[k] / count, with p = softmax(x), and at least 1e-20.

    The matrix H is the third bottom, which gets no gradient, or else the file `source`.
    """

    bottom_count, smooths_labels = (2, 3), False

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        if len(bottoms) == 2:
            source = self.spec.infogain_loss_param.source
            require(source, "give the matrix as infogain_loss_param.source, or as a third bottom")
            self.matrix = read_blob(source)
        return ()

    def axis(self, shape: Shape) -> int:
        return axis_of(shape, self.spec.infogain_loss_param.axis)

    def cross_entropy(self, call: Call, p: Tensor, labels: Tensor, axis: int) -> Tensor:
        classes = p.shape[axis]
        matrix = call.bottoms[2] if len(call.bottoms) > 2 else primitives.literal(self.matrix)
        require(
            matrix.size == classes * classes, f"its matrix has shape {matrix.shape}, but there are {classes} classes"
        )
        rows = reshape(matrix, (classes, *(classes if k == axis else 1 for k in range(p.ndim))))
        gains = call.saved["gains"] = gather(rows, 0, labels).at(0, 0)

        def term(probability: Scalar, gain: Scalar, label: Scalar) -> Scalar:
            return select(is_counted(label, self.ignored), -gain * log(maximum(probability, LEAST_PROBABILITY)), 0.0)

        return grand_total(term, p, gains, labels)

    def slope(self, call: Call, p: Tensor, labels: Tensor, axis: int) -> Tensor:
        gains = call.saved["gains"]
        return primitives.map(lambda a, gain, row_sum: a * row_sum - gain, p, gains, total(gains, [axis]))


@register("MultinomialLogisticLoss")
class MultinomialLogisticLoss(Loss):
    """loss = -sum log p[label] / N, for given probabilities p, taken as at least 1e-20."""

    labels = 1

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        p, labels = _rows(call)
        chosen = primitives.map(lambda a: maximum(a, LEAST_PROBABILITY), gather(p, 1, labels))
        call.saved["operands"] = chosen, labels, coordinate(p.shape, 1)
        return grand_total(lambda a: -log(a), chosen), known_count(p.shape[0])

    def gradients(self, call: Call, weight: Tensor) -> Sequence[Tensor | None]:
        def gradient(chosen: Scalar, label: Scalar, k: Scalar, w: Scalar) -> Scalar:
            return select(k.equals(to_int(label)), -w / chosen, 0.0)

        return [reshape(primitives.map(gradient, *call.saved["operands"], weight), call.bottoms[0].shape)]


@register("HingeLoss")
class HingeLoss(Loss):
    """loss = sum max(0, 1 + s x)^norm / N, where s is -1 for the labelled class and 1 for the others."""

    labels = 1

    @property
    def is_squared(self) -> bool:
        return bool(self.spec.hinge_loss_param.norm == pb.HingeLossParameter.L2)

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        x, labels = _rows(call)
        sides = primitives.map(
            lambda label, k: select(k.equals(to_int(label)), -1.0, 1.0), labels, coordinate(x.shape, 1)
        )
        misses = primitives.map(lambda a, side: maximum(1 + side * a, 0), x, sides)
        call.saved["operands"] = misses, sides
        return grand_total(lambda miss: miss * miss if self.is_squared else miss, misses), known_count(x.shape[0])

    def gradients(self, call: Call, weight: Tensor) -> Sequence[Tensor | None]:
        def gradient(miss: Scalar, side: Scalar, w: Scalar) -> Scalar:
            return (2 * miss if self.is_squared else sign(miss)) * side * w

        return [reshape(primitives.map(gradient, *call.saved["operands"], weight), call.bottoms[0].shape)]
