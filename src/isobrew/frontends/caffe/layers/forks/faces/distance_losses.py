"""NormFace's losses over the distances from each sample to every class."""

import math
from collections.abc import Sequence

from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.functions import exp
from isobrew.ir.primitives import concatenate, coordinate, gather, reshape
from isobrew.ir.reduction import largest, sum_of
from isobrew.ir.scalar import Scalar, maximum, minimum, select, to_float, to_int
from isobrew.ir.tensor import Tensor
from isobrew.nn.losses import grand_total, known_count, mean_over
from isobrew.nn.margins import at_labels
from isobrew.nn.sequences import first_where
from isobrew.nn.shapes import count

from .rows import labelled_rows


class DistanceLoss(DeviceLayer):
    """The mean over the samples of a sum over the classes.

    A second top, which has no gradient, holds a mean measure of the labels' distances and one of the others.
    """

    bottom_count, top_count, is_loss, works_in_place = (2, 2), (1, 2), True, False

    def terms(self, x: Tensor, labels: Tensor) -> list[Tensor]:
        """For each distance: its loss, its measure, and what the fork takes as its gradient."""
        raise NotImplementedError

    def forward(self, call: Call) -> Sequence[Tensor]:
        classes = count(call.bottoms[0].shape, 1)
        x, labels = labelled_rows(call, 1, classes, classes)
        losses, measures, call.saved["slopes"] = self.terms(x, labels)
        parts = gather(measures, 1, labels), at_labels(lambda _: 0.0, measures, labels)
        counts = call.saved["count"], _ = known_count(x.shape[0]), known_count(x.size - x.shape[0])
        means = [mean_over(grand_total(lambda m: m, part), n) for part, n in zip(parts, counts, strict=True)]
        return [mean_over(grand_total(abs, losses), counts[0]), concatenate([reshape(m, (1,)) for m in means], 0)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        dx = primitives.map(Scalar.__mul__, call.saved["slopes"], mean_over(top_diffs[0], call.saved["count"]))
        return [reshape(dx, call.bottoms[0].shape)]


@register("GeneralContrastiveLoss", fork=Fork.HAPPYNEAR)
class GeneralContrastiveLoss(DistanceLoss):
    """max(d - positive_margin, 0) for the label's distance d, and max(negative_margin - d, 0) for each other one."""

    def terms(self, x: Tensor, labels: Tensor) -> list[Tensor]:
        settings = self.spec.general_contrastive_loss_param
        pull, push, outlier = settings.positive_weight, settings.negative_weight, settings.positive_outlier_thresh

        def element(d: Scalar, k: Scalar, label: Scalar) -> list[Scalar]:
            excess = minimum(maximum(d - settings.positive_margin, 0), outlier)
            own = excess * pull, excess, select((d > settings.positive_margin) & (d < outlier), pull, 0.0)
            lack, is_near = maximum(settings.negative_margin - d, 0), d < settings.negative_margin
            force = select(is_near, exp(-d) * push if settings.exp_negative_weight else push, 0.0)
            other = force if settings.exp_negative_weight else lack * push, lack, 0 - force
            return [select(k.equals(to_int(label)), *pair) for pair in zip(own, other, strict=True)]

        return primitives.map_many(element, x, coordinate(x.shape, 1), labels)


@register("GeneralTripletLoss", fork=Fork.HAPPYNEAR)
class GeneralTripletLoss(DistanceLoss):
    """max(own + margin - d, 0) for each other class's distance d, or only for the nearest.

    As in the fork, the label's own distance has the gradient positive_weight, however many others count.
    """

    def terms(self, x: Tensor, labels: Tensor) -> list[Tensor]:
        settings = self.spec.general_triplet_loss_param
        lack = primitives.map(lambda own, d: maximum(own + settings.margin - d, 0), gather(x, 1, labels), x)
        lack = at_labels(lambda _: 0.0, lack, labels)
        if settings.hardest_only:
            hardest = first_where(Scalar.equals, lack, largest(lack, [1]), axis=1)
            lack = at_labels(lambda _, own: own, primitives.full(x.shape, 0.0), hardest, lack)

        def own_slope(_: Scalar, violations: Scalar) -> Scalar:
            least = -math.inf if settings.add_center_loss else 0
            return select(violations > least, settings.positive_weight, 0.0)

        others = primitives.map(lambda lack: select(lack > 0, -settings.negative_weight, 0.0), lack)
        slopes = at_labels(own_slope, others, labels, sum_of(lambda lack: to_float(lack > 0), lack, axes=[1]))
        return [primitives.map(lambda lack: lack * settings.negative_weight, lack), x, slopes]
