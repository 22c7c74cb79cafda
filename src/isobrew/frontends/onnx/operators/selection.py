"""Operators that select a number of elements that only the data tell."""

import numpy as np

from isobrew.errors import require
from isobrew.frontends.onnx.host_operator import HostNodeCall, host_operator
from isobrew.ir.types import Array
from isobrew.nn.shapes import axis_of
from isobrew.nn.suppression import most_confident, suppress


@host_operator("NonZero")
def non_zero(call: HostNodeCall) -> list[Array]:
    call.varying[0] = 1
    return [np.argwhere(call.values[0]).T.astype(np.int64)]


def _along_axis(call: HostNodeCall) -> tuple[Array, int]:
    """Without an axis, the input is flattened."""
    x = call.values[0]
    return (x.ravel(), 0) if call["axis"] is None else (x, axis_of(x.shape, call["axis"]))


@host_operator("Compress", "axis")
def compress(call: HostNodeCall) -> list[Array]:
    """A condition may be shorter or longer than the axis."""
    (x, axis), condition = _along_axis(call), call.values[1]
    require(condition.ndim == 1, f"its condition has shape {condition.shape}, but must have one axis")
    call.varying[0] = axis
    return [np.compress(condition[: x.shape[axis]], x, axis)]


@host_operator("Unique", "axis", choices={"sorted": (0, 1)}, outputs=4)
def unique(call: HostNodeCall) -> list[Array]:
    """The values, where each first occurs, which of them each element is, and how often each occurs.

    The two zeros are one value, and so are all NaNs, which sort last. The first to occur stands for them.
    """
    x, axis = _along_axis(call)
    ranks: Array = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    if x.ndim > 1:
        ranks = np.moveaxis(ranks, axis, 0).reshape(x.shape[axis], -1 if x.size else 0)
    _, firsts, inverse, counts = np.unique(ranks, True, True, True, axis=0 if x.ndim > 1 else None)
    if not call["sorted"]:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    call.varying.update({0: axis, 1: 0, 3: 0})
    return [x.take(firsts, axis), *(each.ravel().astype(np.int64) for each in (firsts, inverse, counts))]


@host_operator("NonMaxSuppression", choices={"center_point_box": (0, 1)})
def non_max_suppression(call: HostNodeCall) -> list[Array]:
    """Rows of image, class and box. A class's boxes come by falling score, the earlier first among equals."""
    boxes, scores = call.values[:2]
    require(
        boxes.ndim == scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4),
        f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}",
    )
    most, overlap = call.number(2, "max_output_boxes_per_class", 0), call.number(3, "iou_threshold", 0)
    require(0 <= overlap <= 1, f"iou_threshold is {overlap:g}, but must be from 0 to 1")
    floor = call.number(4, "score_threshold")
    takes_part = np.ones(scores.shape, bool) if floor is None else scores > floor
    first, second = boxes[..., :2], boxes[..., 2:]
    if call["center_point_box"]:
        corners = np.concatenate([first - second / 2, first + second / 2], axis=2)
    else:
        corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=2)
    # A box of endless area would overlap another by NaN, which is above no threshold.
    corners[~np.isfinite((corners[..., 2:] - corners[..., :2]).prod(axis=2))] = 0
    rows = []
    for image, label in np.argwhere(takes_part.any(axis=2)):
        candidates = np.flatnonzero(takes_part[image, label])
        candidates = candidates[most_confident(scores[image, label, candidates], -1)]
        rows += [(image, label, box) for box in candidates[suppress(corners[image, candidates], overlap, most=most)]]
    call.varying[0] = 0
    return [np.array(rows, np.int64).reshape(-1, 3)]
