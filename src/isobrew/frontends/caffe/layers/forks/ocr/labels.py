"""What the layers that take scores for each time step, and a sequence of labels for each sample, share."""

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, IndexCheck
from isobrew.ir import primitives
from isobrew.ir.functions import truncate
from isobrew.ir.primitives import reshape
from isobrew.ir.tensor import Tensor
from isobrew.limits import MAX_UNROLLED, within
from isobrew.nn.bounds import bad_index
from isobrew.nn.shapes import count


def sequence_scores(x: Tensor, axes: str = "time, batch") -> Tensor:
    """x with three axes, of which the classes are the last."""
    require(
        x.ndim >= 3 and count(x.shape, 3) == 1 and 0 not in x.shape,
        f"its scores have shape {x.shape}, but must be ({axes}, classes)",
    )
    return reshape(x, x.shape[:3])


def checked_blank(blank: int, classes: int, field: str) -> int:
    require(0 <= blank < classes, f"{field} {blank} is not one of the {classes} classes")
    return blank


def label_rows(labels: Tensor, batch: int) -> Tensor:
    """Whole numbers, in a row for each sample."""
    # A single axis is what Caffe's own data layers give, having dropped all labels but one.
    require(
        labels.ndim >= 2 and labels.shape[0] == batch and count(labels.shape, 2) == 1 and labels.size,
        f"its labels have shape {labels.shape}, but must be a row for each of the {batch} samples; for Data or "
        'ImageData to read such rows, start the prototxt with the line "# fork: ocr"',
    )
    within(labels.shape[1], MAX_UNROLLED, "the number of labels in a row")
    return primitives.map(truncate, reshape(labels, labels.shape[:2]))


def check_labels(call: Call, bottom: int, used: Tensor, classes: int) -> None:
    """`used` is that bottom with 0 in place of its padding."""
    call.checks.append(IndexCheck(bottom, classes, "label", bad_index(used, classes)))
