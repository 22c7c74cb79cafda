"""DeepLab's SegAccuracy."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, IndexCheck
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.primitives import reshape
from isobrew.ir.scalar import Operand, Scalar, select, to_float
from isobrew.ir.tensor import Tensor, replaced
from isobrew.nn.bounds import bad_index
from isobrew.nn.losses import is_counted
from isobrew.nn.segmentation import class_counts, running_count, segmentation_scores


@register("SegAccuracy", fork=Fork.DEEPLAB)
class SegAccuracy(DeviceLayer):
    """y = (pixel accuracy, mean recall, mean IoU), of this batch, or without `reset` of all so far.

    A class that is neither labelled nor predicted has an IoU of 1, as in DeepLab.
    """

    bottom_count, works_in_place = (2, 2), False

    def forward(self, call: Call) -> Sequence[Tensor]:
        scores, labels = call.bottoms
        require(scores.ndim > 1 and scores.shape[1], f"its scores of shape {scores.shape} have no classes")
        shape, classes = replaced(scores.shape, 1, 1), scores.shape[1]
        fits = labels.shape in (shape, shape[:1] + shape[2:])
        require(fits, f"scores of shape {scores.shape} need labels of shape {shape}, not {labels.shape}")
        call.checks.append(IndexCheck(1, classes, "label", bad_index(self._ignored_as(0.0, labels), classes)))
        counts = class_counts(scores, reshape(self._ignored_as(-1.0, labels), shape))
        totals = [self._so_far(call, *each) for each in zip(("hits", "labelled", "given"), counts, strict=True)]
        return [reshape(segmentation_scores(totals), (1, 1, 1, 3))]

    def _ignored_as(self, value: Operand, labels: Tensor) -> Tensor:
        def replace(label: Scalar) -> Scalar:
            result = label
            for ignored in self.spec.seg_accuracy_param.ignore_label:
                result = select(is_counted(label, ignored), result, value)
            return result

        return primitives.map(replace, labels)

    def _so_far(self, call: Call, name: str, count: Tensor) -> Tensor:
        if self.spec.seg_accuracy_param.reset:
            return primitives.map(to_float, count)
        names = f"{name}_high", f"{name}_low"
        total, *parts = running_count(count, *(call.carried(each, count.shape) for each in names))
        call.carry.update(zip(names, parts, strict=True))
        return total
