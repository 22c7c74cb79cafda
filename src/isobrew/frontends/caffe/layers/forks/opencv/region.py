"""Darknet's Region. It runs on the host, in float32 operations that have one correct result each."""

import functools

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import HostLayer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.evaluate import compute
from isobrew.ir.functions import exp, sigmoid
from isobrew.ir.types import Array
from isobrew.nn.boxes import grid_cells
from isobrew.nn.suppression import most_confident, suppress

BOX = 5  # centre x, centre y, width, height, objectness


@register("Region", fork=Fork.OPENCV)
class Region(HostLayer):
    """Decodes a YOLO head, whose channels come last, to a row for each anchor of each cell: a box and class scores.

    Its parameter holds the anchors' widths and heights: in cells, or in the pixels of a second bottom.
    """

    bottom_count, works_in_place = (1, 2), False
    is_pure = True

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        settings = self.settings = self.spec.region_param
        require(settings.classes and settings.anchors, "classes and anchors must be positive")
        require(settings.coords == 4, "coords must be 4")
        require(settings.softmax or settings.logistic, "give either softmax or logistic")
        require(settings.nms_threshold >= 0, "nms_threshold must not be negative")
        self.blobs = [Blob((1, 2 * settings.anchors), bottoms[0].storage.real, is_parameter=True)]

    def reshape(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        shape, anchors, row = bottoms[0].shape, self.settings.anchors, BOX + self.settings.classes
        require(shape[3:] == (anchors * row,), f"its input has shape {shape}, but must be (N, H, W, {anchors * row})")
        require(len(bottoms[-1].shape) == 4, f"its second bottom has shape {bottoms[-1].shape}, but must have 4 axes")
        tops[0].reshape(*shape[: shape[0] != 1], shape[1] * shape[2] * anchors, row)

    def forward(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        head, anchors = (blob.storage.peek(blob.shape).astype(np.float32) for blob in (bottoms[0], *self.blobs))
        settings, (images, height, width, _) = self.settings, head.shape
        head = head.reshape(images, height, width, settings.anchors, BOX + settings.classes)
        cells = grid_cells(height, width).astype(np.float32)[:, :, None]
        grid = np.array([width, height], np.float32)
        unit = np.array(bottoms[1].shape[:1:-1], np.float32) if bottoms[1:] else grid
        with np.errstate(all="ignore"):
            offsets, sizes, objectness, classes = self._activated(*np.split(head, [2, 4, BOX], axis=-1))
            centres = (cells + ((offsets - 0.5) * np.float32(settings.scale_x_y) + 0.5)) / grid
            floor = (settings.thresh if settings.new_coords else 0.5) if settings.classfix == -1 else -np.inf
            scores = np.where(objectness < floor, 0, objectness) * classes
            parts = (
                centres,
                sizes * anchors.reshape(-1, 2) / unit,
                objectness,
                np.where(scores > settings.thresh, scores, 0),
            )
            rows = np.concatenate(parts, axis=-1).reshape(images, *tops[0].shape[-2:])
            for image in rows if settings.nms_threshold else ():
                self._thin_out(image)
        tops[0].storage.write(rows.reshape(tops[0].shape))

    def _activated(self, offsets: Array, sizes: Array, objectness: Array, classes: Array) -> tuple[Array, ...]:
        if self.settings.new_coords:  # the layer before has applied the sigmoid
            return offsets, sizes * sizes * 4, objectness, classes
        if self.settings.softmax:
            classes = compute(exp, classes - classes.max(axis=-1, keepdims=True))
            classes = classes / functools.reduce(np.add, np.split(classes, self.settings.classes, axis=-1))
        else:
            classes = compute(sigmoid, classes)
        return compute(sigmoid, offsets), compute(exp, sizes), compute(sigmoid, objectness), classes

    def _thin_out(self, rows: Array) -> None:
        """Zeroes each score whose box a better one of that class overlaps."""
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
        for scores in rows.T[BOX:]:
            best = most_confident(scores, int(np.count_nonzero(scores > 0)))
            scores[np.delete(best, suppress(boxes[best], self.settings.nms_threshold))] = 0

    def backward(self, tops: list[Blob], propagate_down: list[bool], bottoms: list[Blob]) -> None:
        require(not any(propagate_down), "Region has no gradient; the layers before it cannot learn")
