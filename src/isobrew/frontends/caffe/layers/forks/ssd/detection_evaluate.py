"""SSD's DetectionEvaluate, on the host."""

import warnings

import numpy as np

from isobrew.errors import InputError, ModelWarning, require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import HostLayer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.types import Array
from isobrew.limits import MAX_COUNT, within
from isobrew.nn.precision import verdicts

from .detection_output import ROW as DETECTION_ROW
from .detection_output import DetectionOutput
from .picture_list import PictureCounter, check_resizing, in_pixels, read_pictures

OBJECT_ROW = 8  # image, class, instance, xmin, ymin, xmax, ymax, difficult
ROW = 5  # -1, class, number of objects, -1, -1; or image, class, score, true, false
IMAGE, CLASS, SCORE, BOX, DIFFICULT = 0, 1, 2, slice(3, 7), 7
MAX_PAIRS = 2**16  # of a detection and an object: fewer are quicker to compare all at once


def _rows(blob: Blob, what: str) -> Array:
    """Those that belong to an image."""
    rows = blob.storage.peek(blob.shape)[0, 0].astype(np.float32)
    numbers = rows[:, :SCORE]
    if len(bad := numbers[~((numbers >= -1) & (numbers < MAX_COUNT)).all(axis=1)]):
        raise InputError(f"one of its {what} has image {bad[0, IMAGE]:g} and class {bad[0, CLASS]:g}")
    np.trunc(numbers, out=numbers)
    return np.asarray(rows[rows[:, IMAGE] >= 0])


def _parts(found: Array, objects: Array, there: Array) -> list[tuple[Array, Array]]:
    """A picture's detections, and which objects they may find. A crowded one is judged class by class."""
    if len(found) * np.count_nonzero(there) <= MAX_PAIRS:
        return [(found, there)]
    classes, firsts = np.unique(found[:, CLASS], return_index=True)
    parts = zip(classes, np.split(found, firsts[1:]), strict=True)
    return [(part, there & (objects[:, CLASS] == label)) for label, part in parts]


@register("DetectionEvaluate", fork=Fork.SSD)
class DetectionEvaluate(HostLayer):
    """Counts each class's objects, and marks each detection as true or false."""

    bottom_count, works_in_place, reads_by_batch = (2, 2), False, True

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        settings = self.settings = self.spec.detection_evaluate_param
        require(settings.num_classes, "num_classes must be given and positive")
        require(settings.overlap_threshold > 0, "overlap_threshold must be above 0")
        within(settings.num_classes, MAX_COUNT, "num_classes")
        self._classes = np.setdiff1d(np.arange(settings.num_classes), [settings.background_label_id])
        self._pictures = read_pictures(settings.name_size_file) if settings.name_size_file else []
        self._counter, self._has_warned = PictureCounter(), False
        if self._pictures:
            check_resizing(settings.resize_param)

    def reshape(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        for what, blob, width in zip(("detections", "objects"), bottoms, (DETECTION_ROW, OBJECT_ROW), strict=True):
            require(
                blob.shape[:2] + blob.shape[3:] == (1, 1, width),
                f"its {what} have shape {blob.shape}, but must have shape (1, 1, rows, {width})",
            )
        tops[0].reshape(1, 1, len(self._classes) + bottoms[0].shape[2], ROW)

    def seek(self, batch: int) -> None:
        self._counter.seek(batch)

    def forward(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        settings, detections, objects = self.settings, _rows(bottoms[0], "detections"), _rows(bottoms[1], "objects")
        places = self._counter.take(self._batch_size(detections, objects))
        detections = detections[detections[:, CLASS] >= 0]
        detections = detections[np.lexsort((-detections[:, SCORE], detections[:, CLASS], detections[:, IMAGE]))]
        if settings.num_classes == 2 and self.net_fork in (None, Fork.REFINEDET):  # RefineDet's rule
            objects[:, CLASS] = np.minimum(objects[:, CLASS], 1)
        self._check_classes(detections, "detections")
        self._check_classes(objects, "objects")
        spared = (objects[:, DIFFICULT] != 0) & (not settings.evaluate_difficult_gt)

        counts = np.full((len(self._classes), ROW), -1, np.float32)
        counted = objects[~spared & (objects[:, CLASS] >= 0), CLASS].astype(np.intp)
        counts[:, CLASS] = self._classes
        counts[:, SCORE] = np.bincount(counted, minlength=settings.num_classes)[self._classes]
        rows = [counts]
        for image in np.unique(detections[:, IMAGE]):
            for found, there in _parts(detections[detections[:, IMAGE] == image], objects, objects[:, IMAGE] == image):
                with np.errstate(all="ignore"):
                    marks = self._judge(found, objects[there], spared[there], places[int(image)])
                rows.append(np.hstack([found[:, : SCORE + 1], marks]))
        tops[0].reshape(1, 1, sum(map(len, rows)), ROW)
        tops[0].storage.write(np.vstack(rows).reshape(tops[0].shape))

    def _batch_size(self, detections: Array, objects: Array) -> int:
        """A batch's last pictures may have no row at all, so only the layer that detects can be sure."""
        if isinstance(detector := self.origins[0], DetectionOutput) and detector.images:
            known = detector.images
        else:
            known = self.origins[1].spec.data_param.batch_size
        return max(known, *(int(rows[:, IMAGE].max(initial=0)) + 1 for rows in (detections, objects)))

    def _check_classes(self, rows: Array, what: str) -> None:
        labels, background, classes = rows[:, CLASS], self.settings.background_label_id, self.settings.num_classes
        if (labels == background).any():
            raise InputError(f"one of its {what} has class {background}, which is the background (background_label_id)")
        if len(beyond := labels[(labels < 0) | (labels >= classes)]) and not self._has_warned:
            self._has_warned = True
            message = f"one of its {what} has class {beyond[0]:g}, which is not scored, as num_classes is {classes}"
            warnings.warn(f'layer "{self.name}": {message}', ModelWarning, stacklevel=2)

    def _judge(self, found: Array, objects: Array, spared: Array, place: int) -> Array:
        boxes, truth = found[:, BOX], objects[:, BOX]
        if self._pictures:
            picture = self._pictures[place % len(self._pictures)]
            boxes, truth = (in_pixels(each, picture, self.settings.resize_param) for each in (boxes, truth))
        same_class = found[:, CLASS, None] == objects[:, CLASS]
        return verdicts(boxes, truth, same_class, spared, self.settings.overlap_threshold, bool(self._pictures))
