"""Non-maximum suppression, on the host."""

import math

import numpy as np

from isobrew.ir.types import Array

from .boxes import LAST_PIXEL

BLOCK = 32  # boxes whose overlaps with the rest are worked out at once


def most_confident(scores: Array, limit: int) -> Array:
    """Indices by falling score, the earlier first among equals. A negative limit means all."""
    return np.argsort(-scores, kind="stable")[: limit if limit >= 0 else None]


def suppress(
    boxes: Array, threshold: float, eta: float = 1, most: float = math.inf, inclusive: bool = False
) -> list[int]:
    """Goes down the boxes, keeping each whose intersection over union with all kept so far is within the threshold."""
    limit, worst = np.float32(threshold), np.zeros(len(boxes), np.float32)
    measure = _pixel_overlaps if inclusive else _overlaps
    kept: list[int] = []
    waiting = np.arange(len(boxes))
    while len(waiting) and len(kept) < most:
        so_far = worst[waiting]
        for k, overlaps in enumerate(measure(boxes[waiting[:BLOCK]], boxes[waiting])):
            if so_far[k] <= limit and len(kept) < most:
                kept.append(waiting[k])
                np.maximum(so_far, overlaps, out=so_far)
                if limit > 0.5:
                    limit *= np.float32(eta)
        worst[waiting] = so_far
        waiting = waiting[BLOCK:][so_far[BLOCK:] <= limit]
    return kept


def overlaps_of(some: Array, others: Array, inclusive: bool = False) -> Array:
    """Intersection over union, for each pair. With `inclusive`, the corners are pixels of the boxes."""
    return (_pixel_overlaps if inclusive else _overlaps)(some, others)


def _overlaps(some: Array, others: Array) -> Array:
    """Intersection over union, for each pair."""
    (left, top, right, bottom), (lefts, tops, rights, bottoms) = some.T[:, :, None], others.T.copy()
    width = np.minimum(right, rights) - np.maximum(left, lefts)
    height = np.minimum(bottom, bottoms) - np.maximum(top, tops)
    shared = width * height
    union = (right - left) * (bottom - top) + (rights - lefts) * (bottoms - tops) - shared
    return np.where((width > 0) & (height > 0), shared / union, 0)


def _pixel_overlaps(some: Array, others: Array) -> Array:
    """The same for inclusive corners, by OpenCV's rule: boxes with any gap between them share nothing."""
    meet = (np.minimum(some[:, None, 2:], others[:, 2:]) >= np.maximum(some[:, None, :2], others[:, :2])).all(axis=2)
    return np.where(meet, _overlaps(some + LAST_PIXEL, others + LAST_PIXEL), 0)
