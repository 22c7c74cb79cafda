"""YOLO's detections. They are found on the host, in float32 operations that have one correct result each."""

import functools
from typing import NamedTuple

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import MANY, HostLayer
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import ROW
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.evaluate import compute
from isobrew.ir.functions import exp, sigmoid
from isobrew.ir.types import Array
from isobrew.nn.suppression import most_confident, suppress

from .anchors import Anchors, head_anchors, require_head


class HeadSettings(NamedTuple):
    anchors: Anchors
    cell_size: int = 1  # in the anchors' unit


def just_below(limit: float) -> float:
    """For float32 numbers, x >= limit means x > just_below(limit)."""
    return float(np.nextafter(np.float32(limit), np.float32(-np.inf)))


class YoloOutput(HostLayer):
    """Decodes the heads, and keeps each image's confident boxes that no better one overlaps, of whatever class."""

    works_in_place, is_pure = False, True
    settings: Message
    heads: list[HeadSettings]
    floor: float  # which a candidate's confidence exceeds
    has_softmax = False  # then only a box's best class is a candidate
    deviations = 0  # 1 if the plane of each coordinate is followed by that of its deviation

    def __init__(self, spec: Message, phase: int, seed: int = 0, name_occurrence: int = 0) -> None:
        super().__init__(spec, phase, seed, name_occurrence)
        self.type = "DetectionOutput"  # what the fork's layers report, and their top has that form

    @property
    def objectness_plane(self) -> int:
        return 4 * (1 + self.deviations)

    def reshape(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        settings = self.settings
        require(settings.HasField("num_classes") and settings.num_classes, "num_classes must be given and positive")
        for blob, head in zip(bottoms, self.heads, strict=True):
            require_head(blob.shape, len(head.anchors), self.objectness_plane + 1, settings.num_classes)
            require(blob.shape[0] == bottoms[0].shape[0], "its bottoms differ in batch size")
        tops[0].reshape(1, 1, 1, ROW)

    def forward(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        heads, images = [blob.storage.peek(blob.shape) for blob in bottoms], bottoms[0].shape[0]
        with np.errstate(all="ignore"):
            rows = np.vstack([np.empty((0, ROW)), *(self._detect(k, [x[k] for x in heads]) for k in range(images))])
        if not len(rows):
            rows = np.column_stack([np.arange(images), np.full((images, ROW - 1), -1)])
        tops[0].reshape(1, 1, *rows.shape)
        tops[0].storage.write(rows.reshape(tops[0].shape))

    def _detect(self, image: int, heads: list[Array]) -> Array:
        rows, limit = np.vstack([*map(self._candidates, heads, self.heads)]), self.settings.nms_threshold
        rows = rows[most_confident(rows[:, 1], -1)]
        rows = rows[suppress(rows[:, 2:], just_below(limit))] if limit > 0 else rows[:1]
        return np.column_stack([np.full(len(rows), image), rows])

    def _candidates(self, x: Array, head: HeadSettings) -> Array:
        """Rows of a class from 1, a confidence and corners: by cell, then anchor, then class."""
        grid, first = np.array(x.shape[:0:-1], np.float32), self.objectness_plane
        slots = x.astype(np.float32, copy=False).reshape(len(head.anchors), -1, *x.shape[1:]).transpose(2, 3, 0, 1)
        objectness = compute(sigmoid, slots[..., first])
        if self.deviations:
            spreads = np.moveaxis(compute(sigmoid, slots[..., 1:first:2]), -1, 0)
            objectness = objectness * functools.reduce(np.subtract, spreads, np.float32(4)) / 4
        # No class's score is above 1, so the other slots need no more work.
        row, column, anchor = at = np.nonzero(objectness > self.floor)
        confidences = self._scores(slots[at][:, first + 1 :]) * objectness[at][:, None]
        slot, label = np.nonzero(confidences > self.floor)
        raw = slots[at][:, : first : 1 + self.deviations]
        centres = (np.column_stack([column, row]).astype(np.float32) + compute(sigmoid, raw[:, :2])) / grid
        sizes = compute(exp, raw[:, 2:]) * np.array(head.anchors, np.float32)[anchor] / (grid * head.cell_size)
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
        return np.column_stack([(label + 1).astype(np.float32), confidences[slot, label], corners[slot]])

    def _scores(self, classes: Array) -> Array:
        if not self.has_softmax:
            return compute(sigmoid, classes)
        powers = compute(exp, classes - classes.max(axis=1, keepdims=True))
        scores = powers / functools.reduce(np.add, powers.T)[:, None]
        return np.where(np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None], scores, np.float32(np.nan))


@register("YoloDetectionOutput", fork=Fork.YOLO)
class YoloDetectionOutput(YoloOutput):
    """For version 2: the heads share their anchors, which are given in cells."""

    bottom_count, has_softmax = (1, 2), True

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        settings = self.settings = self.spec.yolo_detection_output_param
        self.heads = [HeadSettings(head_anchors(settings.biases, settings.num_box))] * len(bottoms)
        self.floor = just_below(settings.confidence_threshold)


@register("Yolov3DetectionOutput", fork=Fork.YOLO)
class Yolov3DetectionOutput(YoloOutput):
    """For version 3: each head takes its anchors from its own run of `mask`, and each class has a sigmoid."""

    bottom_count = (1, MANY)

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        settings = self.settings = self.spec.yolov3_detection_output_param
        count, scales = len(bottoms), settings.anchors_scale[: len(bottoms)]
        require(settings.mask_group_num == count, f"mask_group_num is {settings.mask_group_num} for {count} bottoms")
        require(len(scales) == count and all(scales), f"it needs a positive anchors_scale for each of {count} bottoms")
        run = len(settings.mask) // count
        masks = (settings.mask[k * run : (k + 1) * run] for k in range(count))
        anchors = (head_anchors(settings.biases, settings.num_box, mask) for mask in masks)
        self.heads = [*map(HeadSettings, anchors, scales)]
        self.floor, self.deviations = settings.confidence_threshold, int(settings.gaussian_box)
