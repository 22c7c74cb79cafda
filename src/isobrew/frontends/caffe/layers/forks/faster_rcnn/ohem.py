"""R-FCN's online hard example mining: two losses that also give each region's share, and the choice among regions."""

import math
from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.losses.base import Loss
from isobrew.frontends.caffe.layers.losses.classes import SoftmaxWithLoss
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.functions import log
from isobrew.ir.primitives import coordinate, gather, reshape
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import FLOAT_MIN, Operand, Scalar, maximum, select, to_float, to_int
from isobrew.ir.tensor import Shape, Tensor, replaced
from isobrew.nn.losses import grand_total, is_counted, smooth_l1, smooth_l1_slope


def _four_axes(x: Tensor) -> Tensor:
    """As Caffe's num(), channels(), height() and width() see it."""
    require(x.ndim <= 4, f"a bottom has shape {x.shape}, but may have at most 4 axes")
    return reshape(x, (*x.shape, *[1] * (4 - x.ndim)))


def _shapes(call: Call) -> str:
    return ", ".join(str(bottom.shape) for bottom in call.bottoms)


@register("SoftmaxWithLossOHEM", fork=Fork.RFCN)
class SoftmaxWithLossOHEM(SoftmaxWithLoss):
    """SoftmaxWithLoss, whose third top is each label's loss. Only the first top passes a gradient."""

    top_count = (1, 3)

    def forward(self, call: Call) -> Sequence[Tensor]:
        def term(chosen: Scalar, label: Scalar) -> Scalar:
            return select(is_counted(label, self.ignored), -log(maximum(chosen, FLOAT_MIN)), 0.0)

        loss, p = super().forward(call)
        labels = call.saved["labels"]
        each = primitives.map(term, gather(p, self.axis(p.shape), labels), labels)
        return [loss, p, reshape(each, call.bottoms[1].shape)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return super().backward(call, top_diffs[0])


@register("SmoothL1LossOHEM", fork=Fork.RFCN)
class SmoothL1LossOHEM(Loss):
    """loss = sum f(w * (a - b)) / count, where f(d) is d^2 / 2 until its slope is 1, then straight.

    A second top has the sums over the channels, and passes no gradient. As in the fork, the gradient is f' without
    the factor w, which is the same for weights of 0 and 1.
    """

    bottom_count, top_count = (2, 3), (1, 2)

    @property
    def ignored(self) -> None:
        return None

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        def term(a: Scalar, b: Scalar, w: Operand = 1) -> Scalar:
            d = (a - b) * w
            return smooth_l1(d)

        bottoms = call.saved["bottoms"] = [_four_axes(x) for x in call.bottoms]
        require(all(x.shape == bottoms[0].shape for x in bottoms), f"its bottoms differ: shapes {_shapes(call)}")
        each = call.saved["each"] = sum_of(term, *bottoms, axes=[1])
        return grand_total(lambda x: x, each), self.normalizer(each, each.shape[0])

    def forward(self, call: Call) -> Sequence[Tensor]:
        return [*super().forward(call), call.saved["each"]]

    def gradients(self, call: Call, weight: Tensor) -> Sequence[Tensor | None]:
        def both(weight: Scalar, a: Scalar, b: Scalar, w: Operand = 1) -> list[Scalar]:
            d = (a - b) * w
            slope = smooth_l1_slope(d) * weight
            return [slope, -slope]

        found = primitives.map_many(both, weight, *call.saved["bottoms"])
        return [reshape(dx, x.shape) for dx, x in zip(found, call.bottoms, strict=False)]


@register("BoxAnnotatorOHEM", fork=Fork.RFCN)
class BoxAnnotatorOHEM(DeviceLayer):
    """From regions, losses, labels and weights: each image's regions of highest loss keep their label and weights.

    Each region counts those that come before it, so nothing is sorted. Among equals the earlier comes first, and NaN
    is the highest loss, so that mining does not hide it.
    """

    bottom_count, top_count, works_in_place = (4, 4), (2, 2), False

    def forward(self, call: Call) -> Sequence[Tensor]:
        settings, (regions, losses, labels, weights) = self.spec.box_annotator_ohem_param, map(_four_axes, call.bottoms)
        require(settings.roi_per_img, "roi_per_img must be given and positive")
        shape: Shape = replaced(regions.shape, 1, 1)
        require(
            regions.shape[1] == 5 and losses.shape == labels.shape == replaced(weights.shape, 1, 1) == shape,
            f"its bottoms have shapes {_shapes(call)}, but must have 5, 1, 1 and any number of values for each region",
        )

        def is_ahead(image: Scalar, loss: Scalar, k: Scalar, own_image: Scalar, own: Scalar, own_k: Scalar) -> Scalar:
            return to_float(to_int(image).equals(to_int(own_image)) & ((loss > own) | (loss.equals(own) & (k < own_k))))

        count, losses = losses.size, primitives.map(lambda x: select(x.equals(x), x, math.inf), losses)
        keys = [reshape(regions.part(1, 0, 1), (count,)), reshape(losses, (count,)), coordinate((count,), 0)]
        ranks = sum_of(is_ahead, *keys, *(key.arranged((count, 1), (0, None)) for key in keys), axes=[1])

        def kept(x: Tensor, other: float) -> Tensor:
            return primitives.map(
                lambda x, rank: select(rank < settings.roi_per_img, x, other), x, reshape(ranks, shape)
            )

        return [kept(labels, settings.ignore_label), kept(weights, 0.0)]
