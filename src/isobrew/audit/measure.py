"""How far one array lies from another."""

import math

import numpy as np

from isobrew.frontends.caffe.layers.forks.ssd.detection_output import ROW
from isobrew.frontends.graph import Step
from isobrew.ir.tensor import Shape
from isobrew.ir.types import FLOAT64, Array

FLOAT32 = np.finfo(np.float32)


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
    if step.type == "DetectionOutput" and got.shape[-1:] == (ROW,):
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
