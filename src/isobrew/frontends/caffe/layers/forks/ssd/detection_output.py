"""SSD's DetectionOutput. It runs on the host, in float32 operations that have one correct result each."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from isobrew.errors import Error, passing_timeouts, require, warn
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import HostLayer, Layer
from isobrew.frontends.caffe.layers.core.softmax import Softmax
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.nn.boxes import LAST_PIXEL, clipped, decoded
from isobrew.nn.shapes import count
from isobrew.nn.suppression import most_confident, suppress

from .saved_results import SavedResults, warn_unsaved

ROW = 7  # image, class, confidence, xmin, ymin, xmax, ymax
FEW_CANDIDATES = 500  # suppressing fewer takes no less time


def _decode(code_type: int, offsets: Array, priors: Array) -> Array:
    low, high = priors[:, :2], priors[:, 2:]
    size = high - low
    if code_type == pb.PriorBoxParameter.CENTER_SIZE:
        return decoded(offsets, (low + high) / 2, size)
    moves = offsets * np.hstack([size, size]) if code_type == pb.PriorBoxParameter.CORNER_SIZE else offsets
    return np.asarray(priors + moves)


@register("DetectionOutput", fork=Fork.SSD)
class DetectionOutput(HostLayer):
    """Decodes locations against priors, and keeps each class's confident boxes that no better one overlaps.

    RefineDet's fourth and fifth bottoms filter and move the priors by a first stage's probabilities and locations.
    """

    bottom_count, works_in_place, reads_by_batch = (3, 5), False, True
    results: SavedResults | None = None  # set by `start_saving`
    images = 0  # in the last batch

    @property
    def is_pure(self) -> bool:  # type: ignore[override]
        return self.results is None

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        settings = self.settings = self.spec.detection_output_param
        require(settings.num_classes, "num_classes must be given and positive")
        require(settings.nms_param.nms_threshold >= 0, "nms_threshold must not be negative")
        require(0 < settings.nms_param.eta <= 1, "eta must be above 0 and at most 1")
        self.location_sets = 1 if settings.share_location else settings.num_classes
        # Caffe runs a deploy net whose Reshape was not changed with its classes, and gives confident nonsense.
        if isinstance(scores := self.origins[1], Softmax) and scores.classes != settings.num_classes:
            warn(
                f'layer "{self.name}": num_classes is {settings.num_classes}, but layer "{scores.name}" takes its'
                f" softmax over {scores.classes}: check the last dim of the Reshape before that"
            )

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
        needs = [
            ("locations", locations, 4 * self.location_sets),
            ("confidences", confidences, self.settings.num_classes),
        ]
        self.is_filtered = len(bottoms) > 3 and self._is_objectness(bottoms[3].shape, boxes, len(bottoms))
        first_stage = ("first stage's probabilities", 2), ("first stage's locations", 4)
        for (what, each), blob in zip(first_stage, bottoms[3:] if self.is_filtered else (), strict=False):
            needs.append((what, blob.shape, each))
        for what, shape, each in needs:
            require(
                len(shape) >= 2 and shape[0] == locations[0] and count(shape, 1) == boxes * each,
                f"its {what} have shape {shape}, but each image needs {each} for each of {boxes} priors",
            )
        require(
            len(bottoms) < 5 or (self.settings.normalized_bbox and not self.settings.loc_pred_transposed),
            "RefineDet's fifth bottom does not go with OpenCV's normalized_bbox: false or loc_pred_transposed",
        )
        if self.settings.clip:
            self.limits = np.array(self.far_corner([blob.shape for blob in bottoms]) * 2, np.float32)
        tops[0].reshape(1, 1, 1, ROW)

    def _is_objectness(self, shape: Shape, boxes: int, bottoms: int) -> bool:
        """Whether the fourth bottom is RefineDet's. SSD's is the pictures, which it only displays."""
        if bottoms == 5 or self.net_fork is Fork.REFINEDET or self.settings.HasField("objectness_score"):
            return True
        fits = len(shape) > 1 and count(shape, 1) == 2 * boxes
        return len(shape) == 2 or (fits and not (len(shape) == 4 and shape[1] in (1, 3) and min(shape[2:]) > 2))

    def seek(self, batch: int) -> None:
        if self.results:
            self.results.counter.seek(batch)

    def forward(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        read = bottoms if self.is_filtered else bottoms[:3]
        locations, confidences, priors, *first_stage = (b.storage.peek(b.shape).astype(np.float32) for b in read)
        priors = priors[0].reshape(priors.shape[1], count(priors.shape, 2) // 4, 4)
        self.images = images = len(locations)
        boxes = priors.shape[1]
        locations = locations.reshape(images, boxes, self.location_sets, 4)
        confidences = confidences.reshape(images, boxes, self.settings.num_classes)
        if first_stage:
            is_empty = first_stage[0].reshape(images, boxes, 2)[..., 1] < self.settings.objectness_score
            confidences[is_empty] = np.arange(self.settings.num_classes) == 0
        moves = first_stage[1].reshape(images, boxes, 4) if len(first_stage) == 2 else [None] * images
        with np.errstate(all="ignore"):
            found = [self._detect(k, locations[k], confidences[k], priors, moves[k]) for k in range(images)]
        rows = np.vstack([np.empty((0, ROW)), *found])
        if not len(rows):
            rows = np.column_stack([np.arange(images), np.full((images, ROW - 1), -1)])
        tops[0].reshape(1, 1, *rows.shape)
        tops[0].storage.write(rows.reshape(tops[0].shape))
        if self.results:
            self.results.add(found)

    def _detect(self, image: int, locations: Array, confidences: Array, priors: Array, moves: Array | None) -> Array:
        settings, nms = self.settings, self.settings.nms_param
        for classes, at in self._candidates(confidences):
            # The candidates of all classes are decoded together, and no other prior is.
            anchors = priors[0, at] if moves is None else self._boxes(moves[at], priors[0, at], priors[-1, at])
            boxes = self._boxes(locations[at, 0 if settings.share_location else classes], anchors, priors[-1, at])
            if settings.clip:
                boxes = clipped(boxes, self.limits)
            kept = np.zeros(len(at), bool)
            for label in np.unique(classes):
                (own,) = np.nonzero(classes == label)
                kept[own[suppress(boxes[own], nms.nms_threshold, nms.eta, inclusive=not settings.normalized_bbox)]] = (
                    True
                )
            if kept.sum() >= settings.keep_top_k:
                break
        rows = np.column_stack([np.full(len(at), image), classes, confidences[at, classes], boxes])[kept]
        best = most_confident(rows[:, 2], settings.keep_top_k)
        return np.asarray(rows[np.sort(best) if settings.group_by_classes else best])

    def _candidates(self, confidences: Array) -> Iterator[tuple[Array, Array]]:
        """Classes and priors, by class and then by falling confidence: first the most confident few, at last all.

        A box's fate hangs on better boxes alone. So once keep_top_k of the best survive, the rest cannot matter.
        """
        settings, nms = self.settings, self.settings.nms_param
        floor = settings.confidence_threshold if settings.HasField("confidence_threshold") else -np.inf
        is_open = (confidences > floor) & (np.arange(settings.num_classes) != settings.background_label_id)
        places = np.flatnonzero(is_open)
        scores = confidences.ravel()[places]
        few, top_k = max(2 * settings.keep_top_k, FEW_CANDIDATES), nms.top_k if nms.HasField("top_k") else -1
        most = len(scores) if top_k < 0 else min(len(scores), top_k * settings.num_classes)
        for wanted in few, 4 * few:
            if settings.keep_top_k >= 0 and 2 * wanted < most:
                best = scores >= np.partition(scores, -wanted)[-wanted]
                yield self._ranked(places[best], scores[best], top_k)
        yield self._ranked(places, scores, top_k)

    def _ranked(self, places: Array, scores: Array, top_k: int) -> tuple[Array, Array]:
        at, classes = np.divmod(places, self.settings.num_classes)
        each_class = (np.flatnonzero(classes == label) for label in np.flatnonzero(np.bincount(classes)))
        order = np.concatenate([places[:0], *(own[most_confident(scores[own], top_k)] for own in each_class)])
        return classes[order], at[order]

    def _boxes(self, offsets: Array, priors: Array, variances: Array) -> Array:
        settings = self.settings
        if settings.loc_pred_transposed:
            offsets = offsets[:, [1, 0, 3, 2]]
        if not settings.variance_encoded_in_target:
            offsets = offsets * variances
        needs_outlines = not settings.normalized_bbox and settings.code_type == pb.PriorBoxParameter.CENTER_SIZE
        return _decode(settings.code_type, offsets, priors + LAST_PIXEL if needs_outlines else priors)


def start_saving(layers: Iterable[Layer]) -> None:
    """Gives save_output_param its effect. Only Caffe's own interfaces do, so elsewhere a model writes no file."""
    for layer in layers:
        if isinstance(layer, DetectionOutput) and (saving := layer.settings.save_output_param).output_directory:
            labels = [k for k in range(layer.settings.num_classes) if k != layer.settings.background_label_id]
            try:
                require(layer.settings.normalized_bbox, "its boxes are not fractions of the picture (normalized_bbox)")
                with passing_timeouts():
                    layer.results = SavedResults(layer.name, saving, labels)
            except Error as error:
                warn_unsaved(layer.name, error)
