"""How good detections are, by the rules of the PASCAL VOC challenge. On the host, in float32."""

from collections.abc import Callable

import numpy as np

from isobrew.ir.types import Array

from .suppression import most_confident, overlaps_of


def verdicts(boxes: Array, objects: Array, eligible: Array, spared: Array, threshold: float, inclusive: bool) -> Array:
    """(true, false) for each box, in order of rank. `eligible` says which objects each box may find.

    A box finds its best object if they overlap enough. The first there is true and the rest are false, but all are
    neither if the object is spared. A box that finds nothing is false.
    """
    marks = np.tile(np.array([0, 1], np.float32), (len(boxes), 1))
    if len(objects):
        overlaps = overlaps_of(boxes, objects, inclusive)
        overlaps = np.where(eligible & (overlaps > 0), overlaps, 0)
        (finders,) = np.nonzero(overlaps.max(axis=1) >= np.float32(threshold))
        found = overlaps[finders].argmax(axis=1)
        marks[finders[np.unique(found, return_index=True)[1]]] = 1, 0
        marks[finders[spared[found]]] = 0
    return marks


def sum_in_order(terms: Array) -> np.float32:
    return np.float32(np.cumsum(terms, dtype=np.float32)[-1] if len(terms) else 0)


def _integral(precision: Array, recall: Array) -> np.float32:
    return sum_in_order(precision * np.diff(recall, prepend=np.float32(0)))


def _max_integral(precision: Array, recall: Array) -> np.float32:
    return sum_in_order(np.maximum.accumulate(precision[::-1]) * np.diff(recall, prepend=np.float32(0))[::-1])


def _eleven_points(precision: Array, recall: Array) -> np.float32:
    # As in SSD the levels are float64, so a recall of exactly 7/10 or 9/10, rounded to float32, falls short.
    highest = [precision[recall.astype(np.float64) >= tenths / 10].max(initial=0) for tenths in range(10, -1, -1)]
    return sum_in_order(np.array(highest, np.float32) / np.float32(11))


AP_VERSIONS: dict[str, Callable[[Array, Array], np.float32]] = {
    "Integral": _integral,
    "MaxIntegral": _max_integral,
    "11point": _eleven_points,
}


def average_precision(scores: Array, is_true: Array, objects: int, version: str) -> np.float32:
    """The area under one class's curve of precision against recall."""
    if not objects:
        return np.float32(0)
    found = np.cumsum(is_true[most_confident(scores, -1)]).astype(np.float32)
    ranks = np.arange(1, len(found) + 1).astype(np.float32)
    return AP_VERSIONS[version](found / ranks, found / np.float32(objects))
