"""A batch's objects, as rows of image, class, instance, xmin, ymin, xmax, ymax and difficult, in the images' order.

A box or a window is four corners along an array's last axis, as fractions of the picture.
"""

import numpy as np

from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.types import Array

COLUMNS, CLASS, BOX, DIFFICULT = 8, 1, slice(3, 7), 7
WHOLE = np.array([0, 0, 1, 1], np.float32)


def images_of(objects: Array) -> Array:
    return objects[:, 0].astype(np.intp)


def corners(start: Array, size: Array) -> Array:
    """From (x, y) and (width, height)."""
    return np.concatenate([start, start + size], -1)


def twice(pairs: Array) -> Array:
    """An (x, y) for both corners."""
    return np.concatenate([pairs, pairs], -1)


def area(boxes: Array) -> Array:
    return np.asarray(np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0))


def intersection(a: Array, b: Array) -> Array:
    width, height = (np.minimum(a[..., k + 2], b[..., k + 2]) - np.maximum(a[..., k], b[..., k]) for k in (0, 1))
    return np.asarray(np.maximum(width, 0) * np.maximum(height, 0))


def share(part: Array, whole: Array) -> Array:
    """part / whole, and 0 for nothing of nothing."""
    return np.asarray(part / np.maximum(whole, np.finfo(np.float32).tiny))


def project(objects: Array, windows: Array, emit: Message | None, is_cut: Array | None = None) -> Array:
    """Expresses each object in its image's window, clips it, and drops it if it has no area or fails `emit`.

    The objects of an image that `is_cut` does not mark stay as they are.
    """
    images, boxes = images_of(objects), objects[:, BOX]
    window = windows[images]
    start, size = twice(window[:, :2]), twice(window[:, 2:] - window[:, :2])
    moved = np.clip((boxes - start) / size, 0, 1)
    kept = area(moved) > 0
    if emit is not None and emit.emit_type == emit.CENTER:
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        kept &= ((centres >= window[:, :2]) & (centres <= window[:, 2:])).all(1)
    elif emit is not None:
        kept &= share(intersection(boxes, window), area(boxes)) > np.float32(emit.emit_overlap)
    changes = np.ones(len(objects), bool) if is_cut is None else is_cut[images]
    objects = objects.copy()
    objects[changes, BOX] = moved[changes]
    return np.asarray(objects[kept | ~changes])


def mirror(objects: Array, is_mirrored: Array) -> Array:
    flipped = objects.copy()
    flipped[:, 3], flipped[:, 5] = 1 - objects[:, 5], 1 - objects[:, 3]
    return np.where(is_mirrored[images_of(objects), None], flipped, objects)
