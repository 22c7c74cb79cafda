"""How far one array lies from another."""

import math
from typing import NamedTuple

import numpy as np

from isobrew.frontends.caffe.layers.forks.ssd.detection_output import ROW
from isobrew.frontends.graph import Step
from isobrew.ir.tensor import Shape
from isobrew.ir.types import FLOAT64, Array

FLOAT32 = np.finfo(np.float32)
CONFIDENCE, OVERLAP = 0.5, 0.5  # the least score of a detection, and the least overlap of two of one object


class Agreement(NamedTuple):
    same: int
    of: int


def fitted(array: Array, shape: Shape) -> Array:
    """Runtimes drop axes of 1, flatten, or put the channels last. An array of a truly other shape stays as it is."""
    extents, wanted = ([n for n in each if n != 1] for each in (array.shape, shape))
    if extents == wanted or (array.size == math.prod(shape) and len(extents) != len(wanted)):
        return array.reshape(shape)
    if len(shape) > 2 and array.shape == (shape[0], *shape[2:], shape[1]):
        return np.moveaxis(array, -1, 1)
    return array


def has_nan(array: Array) -> bool:
    return bool(np.isnan(array).any())


def same(a: Array, b: Array) -> bool:
    """The same bits, with all NaNs as one value."""
    if a.dtype.kind != "f" or b.dtype.kind != "f":
        # NumPy would compare a 64-bit integer with another type as floats.
        return np.array_equal(a, b) if a.dtype == b.dtype else np.array_equal(a.astype(object), b.astype(object))
    return a.shape == b.shape and bool(
        (((a == b) & (np.signbit(a) == np.signbit(b))) | np.isnan(a) & np.isnan(b)).all()
    )


def gap(step: Step, got: Array, expected: Array) -> float:
    """The largest difference between two tops of a layer, as a part of the expected one's largest magnitude."""
    if _holds_boxes(step, got):
        return _box_gap(_boxes(got), _boxes(expected))
    if got.shape != expected.shape:
        return math.inf
    if expected.dtype.kind != "f":  # integers do not round, so none is nearly right
        return float(not same(got, expected))
    limits = np.finfo(FLOAT64) if any(top.storage.dtype == FLOAT64 for top in step.outputs) else FLOAT32
    with np.errstate(all="ignore"):
        a, b = got.astype(limits.dtype, copy=False), expected.astype(limits.dtype, copy=False)  # where that overflows
        differs = (got != expected) & ~(np.isinf(b) & (a == b)) & ~(np.isnan(a) & np.isnan(b))
        largest = np.abs(got[differs].astype(np.float64) - expected[differs]).max(initial=0)
        scale = float(np.abs(b[np.abs(b) < limits.max]).max(initial=0)) or 1.0  # an empty MAX window is no magnitude
    return math.inf if np.isnan(largest) else float(largest) / max(scale, float(limits.tiny / limits.eps))


def same_classes(got: Array, expected: Array, is_alone: bool) -> Agreement | None:
    """At how many places the top class is the same: of probabilities along any axis, or of a lone output's rows."""
    if got.shape != expected.shape or expected.dtype.kind != "f" or not expected.size:
        return None
    axes = [axis for axis in range(1, expected.ndim) if expected.shape[axis] > 1]
    if not (is_alone and axes == [1]):
        axes = [k for k in axes if expected.min() >= 0 and np.allclose(expected.sum(k, np.float64), 1, atol=1e-3)]
    if not axes:
        return None
    agrees = (got.argmax(axes[-1]) == expected.argmax(axes[-1])) & ~np.isnan(got).any(axes[-1])
    return Agreement(int(agrees.sum()), agrees.size)


def same_detections(step: Step, got: Array, expected: Array) -> Agreement | None:
    """Of the objects that either finds, how many the other has a box for. That may score a little less."""
    if not _holds_boxes(step, got):
        return None

    def matched(rows: Array, others: Array) -> Array:
        a, b = rows[rows[:, 2] >= CONFIDENCE, None], others[others[:, 2] >= 0.9 * CONFIDENCE]
        sides = np.minimum(a[..., 5:], b[:, 5:]) - np.maximum(a[..., 3:5], b[:, 3:5])
        shared, areas = sides.clip(0).prod(-1), sum((x[..., 5:] - x[..., 3:5]).prod(-1) for x in (a, b))
        return np.asarray(((a[..., :2] == b[:, :2]).all(-1) & (shared >= OVERLAP * (areas - shared))).any(1))

    kept, added = matched(_boxes(expected), _boxes(got)), ~matched(_boxes(got), _boxes(expected))
    return Agreement(int(kept.sum()), kept.size + int(added.sum()))


def _holds_boxes(step: Step, top: Array) -> bool:
    return step.type == "DetectionOutput" and top.shape[-1:] == (ROW,)


def _boxes(top: Array) -> Array:
    """Without the rows that stand for no box: Caffe fills them with -1, and others with 0."""
    rows = top.reshape(-1, ROW).astype(np.float64)
    return np.asarray(rows[~((rows[:, 1] < 0) | (rows[:, 2] == 0))])


def _box_gap(got: Array, expected: Array) -> float:
    """The order of boxes means nothing, so each is held against the nearest of the others."""
    if not len(got) or not len(expected):
        return 0.0 if len(got) == len(expected) else math.inf
    pairs = (got, expected), (expected, got)
    nearest = np.array([np.abs(others - row).max(axis=1).min() for rows, others in pairs for row in rows])
    return math.inf if has_nan(nearest) else float(nearest.max())
