"""caffe_ocr's CTCGreedyDecoder and crnn.caffe's LabelsequenceAccuracy."""

from collections.abc import Sequence

from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.primitives import reshape
from isobrew.ir.reduction import sums
from isobrew.ir.scalar import Scalar, maximum, to_float
from isobrew.ir.tensor import Tensor
from isobrew.nn.losses import grand_total, known_count, mean_over
from isobrew.nn.sequences import best_path, cut, edit_distances, lengths, without

from .labels import checked_blank, label_rows, sequence_scores


def _targets(labels: Tensor, batch: int, blank: int) -> Tensor:
    rows = label_rows(labels, batch)
    return without(cut(rows, lengths(rows)), blank)


def _errors_and_matches(distance: Scalar, found: Scalar, wanted: Scalar) -> list[Scalar]:
    longer = maximum(found, wanted)
    return [distance / maximum(longer, 1), to_float(distance.equals(0) & (longer > 0))]


@register("CTCGreedyDecoder", fork=Fork.OCR)
class CTCGreedyDecoder(DeviceLayer):
    """The best class of each step of scores (T, N, C), without repeats and blanks: (N, T, 1, 1), filled up with -1.

    With labels (N, L), the top is instead 1 - mean(edit distance / the longer length), and the share of matches.
    """

    bottom_count, works_in_place = (1, 2), False

    def blank(self, classes: int) -> int:
        given = self.spec.ctc_decoder_param.blank_index
        return checked_blank(classes - 1 if given < 0 else given, classes, "blank_index")

    def forward(self, call: Call) -> Sequence[Tensor]:
        scores = sequence_scores(call.bottoms[0]).transpose(1, 0, 2)
        batch, blank = scores.shape[0], self.blank(scores.shape[2])
        found = best_path(scores, blank, self.spec.ctc_decoder_param.ctc_merge_repeated)
        if len(call.bottoms) == 1:
            return [reshape(found, (*found.shape, 1, 1))]
        wanted = _targets(call.bottoms[1], batch, blank)
        totals = sums(_errors_and_matches, edit_distances(found, wanted), lengths(found), lengths(wanted), axes=[0])
        both = primitives.map_many(lambda errors, hits, n: [1 - errors / n, hits / n], *totals, known_count(batch))
        return [reshape(primitives.concatenate(both, 1), (1, 2, 1, 1))]


@register("LabelsequenceAccuracy", fork=Fork.CRNN)
class LabelsequenceAccuracy(DeviceLayer):
    """The share of samples whose scores (N, T, C) decode to their labels (N, L), which are padded with blanks."""

    bottom_count, works_in_place = (2, 2), False

    def forward(self, call: Call) -> Sequence[Tensor]:
        scores = sequence_scores(call.bottoms[0], "batch, time")
        batch, _, classes = scores.shape
        blank = checked_blank(self.spec.labelsequence_accuracy_param.blank_label, classes, "blank_label")
        call.check_indices(1, classes, "label")
        distances = edit_distances(best_path(scores, blank, merge=True), _targets(call.bottoms[1], batch, blank))
        return [mean_over(grand_total(lambda distance: to_float(distance.equals(0)), distances), known_count(batch))]
