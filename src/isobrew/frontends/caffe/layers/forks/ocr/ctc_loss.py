"""caffe_ocr's WarpCTCLoss and crnn.caffe's CtcLoss."""

from collections.abc import Sequence
from typing import ClassVar

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.functions import truncate
from isobrew.ir.primitives import coordinate, full, reshape
from isobrew.ir.scalar import select
from isobrew.ir.tensor import Shape, Tensor
from isobrew.limits import MAX_UNROLLED, within
from isobrew.nn.ctc import ctc_gradient, ctc_loss
from isobrew.nn.losses import grand_total, known_count, mean_over
from isobrew.nn.sequences import cut, first_where, lengths, without
from isobrew.nn.shapes import count

from .labels import check_labels, checked_blank, label_rows, sequence_scores


class SequenceLoss(DeviceLayer):
    """The mean over the batch of -log p(labels), p being summed over all alignments. The scores come before softmax.

    As in the forks, the gradient is that of the sum, not of the mean.
    """

    is_loss, works_in_place = True, False
    blank_field: ClassVar[str]
    foreign_fields: ClassVar[tuple[str, ...]]  # the other fork's, in the message that both have

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        self.settings = self.spec.ctc_loss_param
        for name in self.foreign_fields:
            require(not self.settings.HasField(name), f"{self.type} has no {name}; its blank is {self.blank_field}")
        return ()

    def targets(self, call: Call, shape: Shape, blank: int) -> tuple[Tensor, Tensor]:
        """The rows of labels, and a column of the frames in use, for scores of that shape."""
        call.check_indices(1, shape[2], "label")
        return without(label_rows(call.bottoms[1], shape[1]), blank), known_count(shape[0]).broadcast((shape[1], 1))

    def forward(self, call: Call) -> Sequence[Tensor]:
        scores = sequence_scores(call.bottoms[0])
        within(scores.shape[0], MAX_UNROLLED, "the number of time steps")
        blank = checked_blank(getattr(self.settings, self.blank_field), scores.shape[2], self.blank_field)
        losses, call.saved["alignments"] = ctc_loss(scores, *self.targets(call, scores.shape, blank), blank)
        return [mean_over(grand_total(lambda loss: loss, losses), known_count(scores.shape[1]))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [reshape(ctc_gradient(call.saved["alignments"], top_diffs[0]), call.bottoms[0].shape)]


@register("CtcLoss", fork=Fork.CRNN)
class CtcLoss(SequenceLoss):
    """CTC's loss of the first `time_step` frames, for labels (N, L) that are padded with blanks."""

    bottom_count, blank_field, foreign_fields = (2, 2), "blank_label", ("blank_index",)

    def targets(self, call: Call, shape: Shape, blank: int) -> tuple[Tensor, Tensor]:
        steps, classes = self.settings.time_step, self.settings.alphabet_size
        require(classes == shape[2], f"alphabet_size is {classes}, but its scores have {shape[2]} classes")
        require(0 < steps <= shape[0], f"time_step is {steps}, but must be from 1 to its scores' {shape[0]} steps")
        return super().targets(call, shape, blank)[0], full((shape[1], 1), steps)


def _columns(x: Tensor, batch: int, what: str) -> Tensor:
    """A bottom that has a column for each sample, as rows of whole numbers."""
    require(
        x.shape[1:2] == (batch,) and count(x.shape, 2) == 1 and x.size,
        f"its {what} have shape {x.shape}, but must be a column for each of the {batch} samples",
    )
    return primitives.map(truncate, reshape(x, x.shape[:2]).transpose(1, 0))


def _counts(call: Call, bottom: int, batch: int, most: int, what: str) -> Tensor:
    given = call.bottoms[bottom]
    require(given.size == batch, f"it needs a {what} for each of {batch} samples, but they have shape {given.shape}")
    call.check_indices(bottom, most + 1, what)
    return primitives.map(truncate, reshape(given, (batch, 1)))


@register("WarpCTCLoss", fork=Fork.OCR)
class WarpCTCLoss(SequenceLoss):
    """CTC's loss, whose gradient takes no account of the loss's weight.

    After the scores come labels (N, L), padded with blanks; or indicators (T, N) and labels (L, N), padded with -1;
    or frame counts (N), label lengths (N) and labels (L, N).
    """

    bottom_count, blank_field, foreign_fields = (2, 4), "blank_index", ("blank_label", "alphabet_size", "time_step")

    def targets(self, call: Call, shape: Shape, blank: int) -> tuple[Tensor, Tensor]:
        (steps, batch, classes), last = shape, len(call.bottoms) - 1
        if last == 1:
            return super().targets(call, shape, blank)
        labels, offset = _columns(call.bottoms[last], batch, "labels"), int(last == 2 and blank == 0)
        if last == 2:
            sizes = lengths(labels)
            frames = self._indicated_frames(call.bottoms[1], shape, sizes)
        else:
            frames = _counts(call, 1, batch, steps, "frame count")
            sizes = _counts(call, 2, batch, labels.shape[1], "label length")
        check_labels(call, last, cut(labels, sizes, 0).transpose(1, 0), classes - offset)
        return cut(primitives.map(lambda label: label + offset, labels), sizes), frames

    def _indicated_frames(self, given: Tensor, shape: Shape, sizes: Tensor) -> Tensor:
        """Up to the first 0 after the start. One frame without a label is how the fork marks an unused sample."""
        indicators = _columns(given, shape[1], "indicators")
        require(indicators.shape[1] == shape[0], f"its indicators have shape {given.shape}, not {shape[:2]}")
        steps = coordinate(indicators.shape, 1)
        frames = first_where(lambda cont, t: cont.equals(0) & (t > 0), indicators, steps, axis=1)
        return primitives.map(lambda n, size: select(n.equals(1) & size.equals(0), 0.0, n), frames, sizes)

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return super().backward(call, full((), 1.0))
