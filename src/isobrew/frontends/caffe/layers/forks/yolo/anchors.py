"""The anchors of a YOLO head, as its layers' settings give them."""

import math
from collections.abc import Sequence

from isobrew.errors import require
from isobrew.ir.tensor import Shape

Anchors = list[tuple[float, float]]  # widths and heights


def listed_anchors(biases: Sequence[float]) -> Anchors:
    require(len(biases) % 2 == 0, f"it has {len(biases)} biases, but they are pairs of a width and a height")
    require(all(0 < size < math.inf for size in biases), "its biases must be positive")
    return list(zip(biases[::2], biases[1::2], strict=True))


def head_anchors(biases: Sequence[float], count: int, mask: Sequence[int] | None = None) -> Anchors:
    """The first `count` anchors, or those that the first `count` entries of the mask name."""
    anchors = listed_anchors(biases)
    require(count, "a head needs at least one anchor")
    if mask is None:
        require(len(anchors) >= count, f"it has {len(biases)} biases, but {count} anchors need {2 * count}")
        return anchors[:count]
    require(len(mask) >= count, f"its mask has {len(mask)} entries for a head of {count} anchors")
    highest = max(mask[:count])
    require(highest < len(anchors), f"its mask names anchor {highest}, but its biases give {len(anchors)} anchors")
    return [anchors[k] for k in mask[:count]]


def require_head(shape: Shape, anchors: int, fields: int, classes: int) -> None:
    """`fields` counts the planes that come before an anchor's classes."""
    channels = anchors * (fields + classes)
    require(
        len(shape) == 4 and shape[1] == channels and 0 not in shape[2:],
        f"a head has shape {shape}, but {anchors} anchors and {classes} classes need (N, {channels}, H, W)",
    )
