"""What YOLO's losses share."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, IndexCheck
from isobrew.frontends.caffe.layers.losses.base import Loss
from isobrew.ir import primitives
from isobrew.ir.tensor import Tensor
from isobrew.nn.losses import grand_total
from isobrew.nn.shapes import EXACT_INTEGERS, count
from isobrew.nn.yolo import CLASSES, OBJECT, Head, Objects

from .anchors import Anchors, require_head


def squares(planes: Sequence[Tensor]) -> Tensor:
    return primitives.add(*(grand_total(lambda d: d * d, plane) for plane in planes))


class YoloLoss(Loss):
    """Fills an array d of the head's shape. As in Darknet, the loss is sum(d^2) / N but the gradient is d / N.

    The second bottom has rows of a class from 0, a centre and a size for each image, which end at one of width 0.
    """

    anchors: Anchors
    classes: int
    cell_size = 1  # in the anchors' unit

    def head(self, call: Call) -> Head:
        x, rows = call.bottoms
        require(self.classes, "num_class must be positive")
        require_head(x.shape, len(self.anchors), CLASSES, self.classes)
        require(count(x.shape, 2) * self.classes <= EXACT_INTEGERS, f"floats cannot index a head of shape {x.shape}")
        each = count(rows.shape, 1)
        require(
            each > 0 and each % OBJECT == 0 and (count(rows.shape, 2) == 1 or rows.shape[-1] == OBJECT),
            f"its objects have shape {rows.shape}, but must be rows of a class, a centre and a size, such as "
            "(N, 1, 300, 5); AnnotatedData gives those with yolo_data_type: 1",
        )
        objects = Objects(primitives.reshape(rows, (x.shape[0], each // OBJECT, OBJECT)))
        bad_class, bad_box = objects.faults(self.classes)
        call.checks += IndexCheck(1, self.classes, "class", bad_class), IndexCheck(1, 2, "box coordinate", bad_box)
        return Head(x, self.anchors, self.cell_size, objects)

    def gradients(self, call: Call, weight: Tensor) -> Sequence[Tensor | None]:
        return [primitives.map(lambda d, weight: d * weight, call.saved["d"], weight)]
