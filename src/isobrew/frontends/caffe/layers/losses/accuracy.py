"""The Accuracy layer."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.primitives import coordinate, gather, reshape
from isobrew.ir.reduction import sum_of, sums
from isobrew.ir.scalar import Scalar, to_float, to_int
from isobrew.ir.tensor import Tensor
from isobrew.nn.losses import counted, grand_total, is_counted, mean_over
from isobrew.nn.shapes import axis_of

from .base import class_labels


def _is_ahead(score: Scalar, k: Scalar, own: Scalar, label: Scalar) -> Scalar:
    """Written as "not behind", so that a NaN is never a right answer."""
    return to_float(~((score < own) | (score.equals(own) & (k <= to_int(label)))))


def _is_nearer(score: Scalar, k: Scalar, own: Scalar, label: Scalar) -> Scalar:
    return to_float(~((score > own) | (score.equals(own) & (k >= to_int(label)))))


@register("Accuracy")
class Accuracy(DeviceLayer):
    """y = the share of labels whose class is among the `top_k` highest scores. A second top has it for each class.

    A tie goes to the higher class, as in Caffe 1.0. If every label is ignored, y is 0, where Caffe gives NaN.
    With happynear's `min_is_better`, the lowest scores count, and a tie goes to the lower class.
    """

    bottom_count, top_count, works_in_place = (2, 2), (1, 2), False

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, settings = call.bottoms[0], self.spec.accuracy_param
        axis = axis_of(x.shape, settings.axis)
        ignored = settings.ignore_label if settings.HasField("ignore_label") else None
        require(settings.top_k <= x.shape[axis], f"top_k {settings.top_k} is more than the {x.shape[axis]} classes")
        labels, classes = class_labels(call, x.shape, axis, ignored), coordinate(x.shape, axis)
        is_ahead = _is_nearer if settings.min_is_better else _is_ahead
        ranks = sum_of(is_ahead, x, classes, gather(x, axis, labels), labels, axes=[axis])

        def hit(rank: Scalar, label: Scalar) -> Scalar:
            return to_float((rank < settings.top_k) & is_counted(label, ignored))

        def by_class(is_hit: Scalar, label: Scalar, k: Scalar) -> list[Scalar]:
            member = to_float(k.equals(to_int(label)) & is_counted(label, ignored))
            return [is_hit * member, member]

        hits = primitives.map(hit, ranks, labels)
        class_hits, members = sums(by_class, hits, labels, classes, axes=(k for k in range(x.ndim) if k != axis))
        overall = mean_over(grand_total(lambda a: a, hits), counted(labels, ignored))
        return [overall, reshape(mean_over(class_hits, members), (x.shape[axis],))]
