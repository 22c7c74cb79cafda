"""What the losses and Accuracy share: labels, and the division of a sum into a loss."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.ir import primitives
from isobrew.ir.primitives import reshape
from isobrew.ir.tensor import Shape, Tensor, replaced
from isobrew.nn.losses import counted, known_count, mean_over
from isobrew.nn.shapes import count


def class_labels(call: Call, scores: Shape, axis: int, ignored: int | None = None) -> Tensor:
    """The second bottom, checked, and shaped like the scores with the classes' axis left at 1."""
    labels, shape = call.bottoms[1], replaced(scores, axis, 1)
    require(
        labels.size == count(shape),
        f"scores of shape {scores} with classes on axis {axis} need {count(shape)} labels, "
        f"but the labels have shape {labels.shape}",
    )
    call.check_indices(1, scores[axis], "label", ignored)
    return reshape(labels, shape)


class Loss(DeviceLayer):
    """A sum of terms over a count. Labels get no gradient."""

    bottom_count, is_loss, works_in_place = (2, 2), True, False
    default_normalization = pb.LossParameter.VALID
    smooths_labels = False

    @property
    def ignored(self) -> int | None:
        settings = self.spec.loss_param
        return int(settings.ignore_label) if settings.HasField("ignore_label") else None

    @property
    def normalization(self) -> int:
        settings, modes = self.spec.loss_param, pb.LossParameter
        if settings.HasField("normalize") and not settings.HasField("normalization"):
            return int(modes.VALID if settings.normalize else modes.BATCH_SIZE)
        return int(settings.normalization if settings.HasField("normalization") else self.default_normalization)

    def normalizer(self, labels: Tensor, batch: int) -> Tensor:
        """The count that `loss_param` asks for."""
        settings, modes, mode = self.spec.loss_param, pb.LossParameter, self.normalization
        if mode == modes.PRE_FIXED:
            return primitives.full((), settings.pre_fixed_normalizer)
        if mode == modes.VALID:
            return counted(labels, self.ignored)
        return known_count({modes.FULL: labels.size, modes.BATCH_SIZE: batch, modes.NONE: 1}[mode])

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        """The sum of the terms, and the count to divide it by."""
        raise NotImplementedError

    def gradients(self, call: Call, weight: Tensor) -> Sequence[Tensor | None]:
        """The gradients of weight * the sum."""
        raise NotImplementedError

    def forward(self, call: Call) -> Sequence[Tensor]:
        first, second = (bottom.shape for bottom in call.bottoms[:2])
        require(first and first[:1] == second[:1], f"its bottoms of shapes {first} and {second} differ in batch size")
        require(self.smooths_labels or not self.spec.loss_param.label_smoothing, f"{self.type} has no label_smoothing")
        amount, call.saved["count"] = self.summed(call)
        return [mean_over(amount, call.saved["count"])]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return self.gradients(call, mean_over(top_diffs[0], call.saved["count"]))
