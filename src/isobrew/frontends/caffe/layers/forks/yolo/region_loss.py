"""RegionLoss, the loss of YOLO's version 2."""

import warnings
from collections.abc import Sequence

from isobrew.errors import ModelWarning, require
from isobrew.frontends.caffe.layers.base import Call, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.functions import sigmoid
from isobrew.ir.primitives import coordinate, gather
from isobrew.ir.scalar import Scalar, select, to_float, to_int
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.losses import known_count
from isobrew.nn.overlaps import Overlap
from isobrew.nn.softmax import softmax
from isobrew.nn.yolo import OBJECTNESS, Head, best_anchor, by_anchor, pair

from .anchors import head_anchors
from .loss import YoloLoss, squares


@register("RegionLoss", fork=Fork.YOLO)
class RegionLoss(YoloLoss):
    """Each object takes the anchor of its cell that is most like it in size. The last object in a slot holds it."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.region_loss_param
        require(settings.coords == 4, "coords must be 4")
        if settings.softmax_tree:
            message = "softmax_tree has no effect, as in MobileNet-YOLO: all classes share one softmax"
            warnings.warn(f'layer "{self.name}": {message}', ModelWarning, stacklevel=2)
        self.anchors, self.classes = head_anchors(settings.biases, settings.num), settings.num_class
        return ()

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        head, shape = self.head(call), call.bottoms[0].shape
        widths, heights = head.anchor if self.settings.bias_match else head.own_box[2:4]
        best = best_anchor(head.shape_overlap(widths, heights, Overlap.IOU))
        holder = head.holder(
            primitives.map(lambda a, b: to_float(a.equals(b)), best, by_anchor(range(len(self.anchors))))
        )
        planes = [*(gather(d, 3, holder) for d in self._boxes(head)), self._objectness(head, holder)]
        planes.append(self._classes(head, holder))
        call.saved["d"] = head.joined(planes, shape)
        return squares(planes), known_count(shape[0])

    def _boxes(self, head: Head) -> list[Tensor]:
        def scaled(width: Scalar, height: Scalar, x: Scalar, y: Scalar, *errors: Scalar) -> list[Scalar]:
            scale = self.settings.coord_scale * (1 if self.settings.rescore else 2 - width * height)
            ex, ey, ew, eh = (error * scale for error in errors)
            return [ex * sigmoid(x) * (1 - sigmoid(x)), ey * sigmoid(y) * (1 - sigmoid(y)), ew, eh]

        return primitives.map_many(scaled, *head.objects.box[2:4], *head.own_raw[:2], *head.errors())

    def _objectness(self, head: Head, holder: Tensor) -> Tensor:
        settings = self.settings

        def delta(raw: Scalar, holder: Scalar, iou: Scalar, nearest: Scalar) -> Scalar:
            o = sigmoid(raw)
            empty = select(nearest > settings.thresh, 0.0, o * settings.noobject_scale)
            held = (o - (iou if settings.rescore else 1)) * settings.object_scale
            return select(holder < 0, empty, held) * (o * (1 - o))

        ious = primitives.map(lambda *boxes: pair(*boxes).overlap(), *head.own_box, *head.objects.box)
        nearest = head.best_overlap(Overlap.IOU)
        return primitives.map(delta, head.plane(OBJECTNESS), holder, gather(ious, 3, holder), nearest)

    def _classes(self, head: Head, holder: Tensor) -> Tensor:
        def delta(p: Scalar, k: Scalar, holder: Scalar, label: Scalar) -> Scalar:
            return select(holder < 0, 0.0, (p - to_float(k.equals(to_int(label)))) * self.settings.class_scale)

        p = softmax(head.classes, 2)
        return primitives.map(delta, p, coordinate(p.shape, 2), holder, gather(head.objects.label, 3, holder))
