"""Scores of a segmentation, from exact counts for each class."""

from collections.abc import Sequence

from isobrew.ir import primitives
from isobrew.ir.primitives import coordinate, reshape
from isobrew.ir.reduction import sums
from isobrew.ir.scalar import Scalar, constant, maximum, select, to_float, to_int
from isobrew.ir.tensor import Tensor

from .losses import mean_over
from .reductions import descending

LOW_BITS = 20  # a running count is two floats, since one would stop at 2^24 pixels


def class_counts(scores: Tensor, labels: Tensor) -> list[Tensor]:
    """For each class on axis 1: the pixels rightly given it, those labelled with it, and those given it.

    A tie goes to the higher class. Pixels with a negative label are passed over.
    """

    def terms(best: Scalar, label: Scalar, k: Scalar) -> list[Scalar]:
        is_labelled, is_given = k.equals(to_int(label)), k.equals(to_int(best)) & (to_int(label) >= 0)
        return [select(holds, constant(1, "int"), 0) for holds in (is_labelled & is_given, is_labelled, is_given)]

    operands = next(descending(scores, 1)), labels, coordinate(scores.shape, 1)
    return [reshape(found, scores.shape[1:2]) for found in sums(terms, *operands, axes=[0, *range(2, scores.ndim)])]


def running_count(count: Tensor, high: Tensor, low: Tensor) -> list[Tensor]:
    """count + high * 2^20 + low: rounded to a float, and then exactly, as a new high and low."""

    def add(count: Scalar, high: Scalar, low: Scalar) -> list[Scalar]:
        rest = to_int(low) + count
        high, low = high + to_float(rest >> LOW_BITS), to_float(rest & (2**LOW_BITS - 1))
        return [high * 2**LOW_BITS + low, high, low]

    return primitives.map_many(add, count, high, low)


def segmentation_scores(counts: Sequence[Tensor]) -> Tensor:
    """Pixel accuracy, the mean recall of the classes among the labels, and the mean IoU, in which 0 / 0 is 1."""

    def by_class(hits: Scalar, labelled: Scalar, given: Scalar) -> list[Scalar]:
        union = labelled + given - hits
        overlap = select(union > 0, hits / union, 1.0)
        return [hits, hits / maximum(labelled, 1), overlap, labelled, to_float(labelled > 0), constant(1.0)]

    totals = sums(by_class, *counts, axes=[0])
    return mean_over(primitives.concatenate(totals[:3], 0), primitives.concatenate(totals[3:], 0))
