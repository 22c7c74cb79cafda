"""What the layers with a label for each sample share."""

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call
from isobrew.ir.primitives import reshape
from isobrew.ir.tensor import Tensor
from isobrew.nn.shapes import axis_of, count


def labelled_rows(call: Call, axis: int, classes: int, width: int) -> tuple[Tensor, Tensor]:
    """The first bottom as rows of everything from `axis` on, and the second as a column of checked labels."""
    x, labels = call.bottoms
    axis = axis_of(x.shape, axis)
    rows, given = count(x.shape, 0, axis), count(x.shape, axis)
    require(given == width, f"its weights take {width} inputs, but an input of shape {x.shape} gives {given}")
    require(labels.size == rows, f"an input of shape {x.shape} needs {rows} labels, but they have shape {labels.shape}")
    call.check_indices(1, classes, "label")
    return reshape(x, (rows, width)), reshape(labels, (rows, 1))
