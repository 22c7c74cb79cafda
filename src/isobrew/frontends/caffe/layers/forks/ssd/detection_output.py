"""SSD's DetectionOutput. It runs on the host, in float32 operations that have one correct result each."""

from collections.abc import Sequence

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import HostLayer, register
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.nn.boxes import LAST_PIXEL, clipped, decoded
from isobrew.nn.shapes import count
from isobrew.nn.suppression import most_confident, suppress

ROW = 7  # image, class, confidence, xmin, ymin, xmax, ymax


def _decode(code_type: int, offsets: Array, priors: Array) -> Array:
    low, high = priors[:, :2], priors[:, 2:]
    size = high - low
    if code_type == pb.PriorBoxParameter.CENTER_SIZE:
        return decoded(offsets, (low + high) / 2, size)
    moves = offsets * np.hstack([size, size]) if code_type == pb.PriorBoxParameter.CORNER_SIZE else offsets
    return np.asarray(priors + moves)


@register("DetectionOutput", fork=Fork.SSD)
class DetectionOutput(HostLayer):
    """Decodes locations against priors, and keeps each class's confident boxes that no better one overlaps."""

    bottom_count, works_in_place = (3, 4), False
    images = 0  # in the last batch

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        settings = self.settings = self.spec.detection_output_param
        require(settings.num_classes, "num_classes must be given and positive")
        require(settings.nms_param.nms_threshold >= 0, "nms_threshold must not be negative")
        require(0 < settings.nms_param.eta <= 1, "eta must be above 0 and at most 1")
        self.location_sets = 1 if settings.share_location else settings.num_classes

    def far_corner(self, shapes: Sequence[Shape]) -> tuple[int, int]:
        """The largest x and y that `clip` leaves."""
        if self.settings.normalized_bbox:
            return 1, 1
        require(
            len(shapes) == 4 and len(shapes[3]) == 4, "to clip boxes in pixels, it needs the images as a 4th bottom"
        )
        return shapes[3][3] - 1, shapes[3][2] - 1

    def reshape(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        locations, confidences, priors = (blob.shape for blob in bottoms[:3])
        rows = (1, 2) if self.settings.variance_encoded_in_target else (2,)
        require(
            len(priors) >= 3 and priors[0] and priors[1] in rows and count(priors, 2) % 4 == 0,
            f"its priors have shape {priors}, but must have shape (1, 2, 4 * boxes)",
        )
        boxes = count(priors, 2) // 4
        needs = (
            ("locations", locations, 4 * self.location_sets),
            ("confidences", confidences, self.settings.num_classes),
        )
        for what, shape, each in needs:
            require(
                len(shape) >= 2 and shape[0] == locations[0] and count(shape, 1) == boxes * each,
                f"its {what} have shape {shape}, but each image needs {each} for each of {boxes} priors",
            )
        if self.settings.clip:
            self.limits = np.array(self.far_corner([blob.shape for blob in bottoms]) * 2, np.float32)
        tops[0].reshape(1, 1, 1, ROW)

    def forward(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        locations, confidences, priors = (b.storage.peek(b.shape).astype(np.float32) for b in bottoms[:3])
        priors = priors[0].reshape(priors.shape[1], count(priors.shape, 2) // 4, 4)
        images, boxes = len(locations), priors.shape[1]
        self.images = images
        locations = locations.reshape(images, boxes, self.location_sets, 4)
        confidences = confidences.reshape(images, boxes, self.settings.num_classes)
        with np.errstate(all="ignore"):
            found = [self._detect(k, locations[k], confidences[k], priors[0], priors[-1]) for k in range(images)]
        rows = np.vstack([np.empty((0, ROW)), *found])
        if not len(rows):
            rows = np.column_stack([np.arange(images), np.full((images, ROW - 1), -1)])
        tops[0].reshape(1, 1, *rows.shape)
        tops[0].storage.write(rows.reshape(tops[0].shape))

    def _detect(self, image: int, locations: Array, confidences: Array, priors: Array, variances: Array) -> Array:
        settings, nms = self.settings, self.settings.nms_param
        floor = settings.confidence_threshold if settings.HasField("confidence_threshold") else -np.inf
        labels, chosen = [], [np.empty(0, np.intp)]
        for label, scores in enumerate(confidences.T):
            if label != settings.background_label_id:
                (above,) = np.nonzero(scores > floor)
                chosen.append(above[most_confident(scores[above], nms.top_k if nms.HasField("top_k") else -1)])
                labels += [label] * len(chosen[-1])
        # The candidates of all classes are decoded together, and no other prior is.
        classes, at = np.array(labels, np.intp), np.concatenate(chosen)
        offsets = locations[at, 0 if settings.share_location else classes]
        if settings.loc_pred_transposed:
            offsets = offsets[:, [1, 0, 3, 2]]
        if not settings.variance_encoded_in_target:
            offsets = offsets * variances[at]
        in_pixels = not settings.normalized_bbox
        needs_outlines = in_pixels and settings.code_type == pb.PriorBoxParameter.CENTER_SIZE
        boxes = _decode(settings.code_type, offsets, priors[at] + LAST_PIXEL if needs_outlines else priors[at])
        if settings.clip:
            boxes = clipped(boxes, self.limits)
        kept = np.zeros(len(at), bool)
        for label in np.unique(classes):
            (own,) = np.nonzero(classes == label)
            kept[own[suppress(boxes[own], nms.nms_threshold, nms.eta, inclusive=in_pixels)]] = True
        rows = np.column_stack([np.full(len(at), image), classes, confidences[at, classes], boxes])[kept]
        best = most_confident(rows[:, 2], settings.keep_top_k)
        return np.asarray(rows[np.sort(best) if settings.group_by_classes else best])
