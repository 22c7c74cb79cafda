"""Yolov3, the loss of YOLO's versions 3 and 4."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import Call, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.functions import exp, log, sigmoid
from isobrew.ir.primitives import coordinate, gather, map_many, reshape, scatter_add
from isobrew.ir.scalar import Scalar, constant, is_finite, maximum, minimum, select, to_float, to_int
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.losses import grand_total, known_count, mean_over
from isobrew.nn.overlaps import Overlap
from isobrew.nn.yolo import NONE, OBJECTNESS, Head, best_anchor, by_anchor, pair

from .anchors import head_anchors, listed_anchors
from .loss import YoloLoss, squares

LEAST_SCORE = 1e-15  # keeps the focal loss's logarithm finite


@register("Yolov3", fork=Fork.YOLO)
class Yolov3(YoloLoss):
    """An object is assigned to the anchor most like it, if this head has that, and to those above `iou_thresh`."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.yolov3_param
        require(settings.anchors_scale, "anchors_scale must be positive")
        require(settings.max_delta >= 0, "max_delta must not be negative")
        self.anchors, self.classes = head_anchors(settings.biases, settings.num, settings.mask), settings.num_class
        self.cell_size, self.is_mse = settings.anchors_scale, settings.iou_loss == pb.Yolov3Parameter.MSE
        self.kind = Overlap.IOU if self.is_mse else Overlap[pb.Yolov3Parameter.IOU_LOSS.Name(settings.iou_loss)]
        return ()

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        head, shape = self.head(call), call.bottoms[0].shape
        times = self._assignments(head)
        holder = head.holder(times)
        boxes, scores = self._boxes(head, times, holder), [self._objectness(head, holder), self._classes(head, times)]
        amount = primitives.add(squares(scores), squares(boxes) if self.is_mse else self._misfit(head, times))
        if self.settings.use_logic_gradient:
            boxes[:2] = map(_through_sigmoid, boxes[:2], (head.plane(0), head.plane(1)))
            scores = [*map(_through_sigmoid, scores, (head.plane(OBJECTNESS), head.classes))]
        call.saved["d"] = head.joined(boxes + scores, shape)
        return amount, known_count(shape[0])

    def _assignments(self, head: Head) -> Tensor:
        """How often each object is assigned to each of the head's anchors: 0, 1 or 2."""
        settings, every = self.settings, listed_anchors(self.settings.biases)
        mask = settings.mask[: settings.num]

        def times(number: Scalar, best: Scalar, skipped: Scalar, overlap: Scalar, k: Scalar, end: Scalar) -> Scalar:
            is_alike = (overlap > settings.iou_thresh) & ~number.equals(skipped) & (settings.iou_thresh < 1)
            return select((k < end) & (number >= 0), to_float(number.equals(best)) + to_float(is_alike), 0.0)

        widths, heights = head.sizes(*map(by_anchor, zip(*every, strict=True)))
        best = best_anchor(head.shape_overlap(widths, heights, self.kind))
        # The second round means to pass over the best anchor, but takes its place in the mask for its number.
        places = primitives.literal([[[[mask.index(k) if k in mask else NONE for k in range(len(every))]]]])
        numbers = by_anchor([k if mask.index(k) == place else NONE for place, k in enumerate(mask)])
        overlaps = head.shape_overlap(head.anchor[0], head.anchor[1], self.kind)
        skipped = gather(places, 3, best, NONE)
        return primitives.map(times, numbers, best, skipped, overlaps, head.objects.index, head.objects.end)

    def _boxes(self, head: Head, times: Tensor, holder: Tensor) -> list[Tensor]:
        settings = self.settings

        def errors(width: Scalar, height: Scalar, *errors: Scalar) -> list[Scalar]:
            return [error * ((2 - width * height) * settings.coord_scale) for error in errors]

        def steps(times: Scalar, w: Scalar, h: Scalar, *boxes: Scalar) -> list[Scalar]:
            dx, dy, dw, dh = pair(*boxes).steps(self.kind)
            found = (step * settings.iou_normalizer for step in (dx, dy, dw * exp(w), dh * exp(h)))
            found = (select(is_finite(step) & (times > 0), step, 0.0) for step in found)
            found = (minimum(maximum(step, -settings.max_delta), settings.max_delta) for step in found)
            return [0 - step * (times if settings.accumulate else 1) for step in found]

        if self.is_mse:
            return [gather(d, 3, holder) for d in map_many(errors, *head.objects.box[2:4], *head.errors())]
        found = map_many(steps, times, *head.own_raw[2:], *head.own_box, *head.objects.box)
        if settings.accumulate:
            return [scatter_add(d, 3, head.cell, head.index.size) for d in found]
        return [gather(d, 3, holder) for d in found]

    def _misfit(self, head: Head, times: Tensor) -> Tensor:
        """iou_normalizer times the mean of 1 - overlap over the assignments."""

        def term(times: Scalar, *boxes: Scalar) -> Scalar:
            overlap = pair(*boxes).overlap(Overlap.DIOU if self.kind is Overlap.IOU else self.kind)  # as in the fork
            return select(times > 0, (1 - overlap) * times * self.settings.iou_normalizer, 0.0)

        terms = primitives.map(term, times, *head.own_box, *head.objects.box)
        return mean_over(grand_total(lambda x: x, terms), grand_total(lambda x: x, times))

    def _objectness(self, head: Head, holder: Tensor) -> Tensor:
        settings = self.settings

        def delta(raw: Scalar, holder: Scalar, nearest: Scalar) -> Scalar:
            held = (sigmoid(raw) - 1) * (settings.object_scale if settings.use_logic_gradient else 1)
            return select(holder < 0, select(nearest > settings.thresh, 0.0, sigmoid(raw)), held)

        return primitives.map(delta, head.plane(OBJECTNESS), holder, head.best_overlap(self.kind))

    def _classes(self, head: Head, times: Tensor) -> Tensor:
        """A slot's first assignment writes every class. Each later one rewrites its own, and never as a focal loss."""
        settings, objects, (images, anchors, classes, cells) = self.settings, head.objects, head.classes.shape
        smoothing, is_focal = settings.label_smooth_eps, settings.use_focal_loss

        def focus(raw: Scalar) -> Scalar:
            q = sigmoid(raw) + LEAST_SCORE
            return (1 - q) * (1 - q - 2 * q * log(q)) * 0.5 if is_focal else constant(1.0)

        def is_later(times: Scalar, k: Scalar, first: Scalar) -> Scalar:
            return to_float((first >= 0) & (k >= first) & (times > to_float(k.equals(first))))

        def delta(raw: Scalar, k: Scalar, first: Scalar, label: Scalar, factor: Scalar, again: Scalar) -> Scalar:
            p, is_true = sigmoid(raw), k.equals(to_int(label))
            smoothed = p - select(is_true | (again > 0), 1 - smoothing / 2, smoothing / 2)
            d = select(again > 0, smoothed, (p - to_float(is_true)) * factor) if is_focal else smoothed
            return select(first < 0, 0.0, d * settings.class_scale)

        def entry(label: Scalar, cell: Scalar, cells: Scalar) -> Scalar:
            return to_float(to_int(label)) * cells + cell

        entries = primitives.map(entry, objects.label, head.cell, known_count(cells))
        factors = primitives.map(
            focus, gather(reshape(head.classes, (images, anchors, 1, classes * cells)), 3, entries)
        )
        # An assignment that writes only zeros leaves the slot to the next.
        first = head.holder(primitives.map(lambda n, factor: select(factor.equals(0), 0.0, n), times, factors), False)
        later = primitives.map(is_later, times, objects.index, head.of_objects(first))
        again = reshape(scatter_add(later, 3, entries, classes * cells), head.classes.shape)
        held = (gather(x, 3, first) for x in (objects.label, factors))
        return primitives.map(delta, head.classes, coordinate(again.shape, 2), first, *held, again)


def _through_sigmoid(d: Tensor, raw: Tensor) -> Tensor:
    return primitives.map(lambda d, raw: d * (sigmoid(raw) * (1 - sigmoid(raw))), d, raw)
