"""OpenCV's CropAndResize."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import ROW
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.primitives import coordinate, integers, merged, reshape
from isobrew.ir.scalar import Scalar, to_float
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.shapes import count, require_images
from isobrew.nn.warping import Bilinear


@register("CropAndResize", fork=Fork.OPENCV)
class CropAndResize(DeviceLayer):
    """Each box among DetectionOutput's rows, cut from one image and resized with aligned corners."""

    bottom_count = (2, 2)
    MARGIN = 1 - 2.0**-24  # OpenCV truncates a place, so all above -1 start from pixel 0

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        self.size = self.spec.crop_and_resize_param.height, self.spec.crop_and_resize_param.width
        require(min(self.size) > 1, "height and width must be given, and at least 2")
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, boxes = call.bottoms
        require_images(x)
        require(x.shape[0] == 1, f"its input has shape {x.shape}, but must be one image")
        require(boxes.shape[-1:] == (ROW,), f"its boxes have shape {boxes.shape}, but must be rows of {ROW}")
        boxes = reshape(boxes, (boxes.size // ROW, ROW))
        shape, places = (boxes.shape[0], *self.size), []

        def place(start: Scalar, end: Scalar, index: Scalar, last: Scalar, gaps: Scalar) -> Scalar:
            return start * to_float(last) + to_float(index) * ((end - start) * to_float(last) / to_float(gaps))

        for axis, first in (1, 4), (2, 3):
            ends = (boxes.at(1, column).broadcast(shape, 0) for column in (first, first + 2))
            extents = (integers((), (), n - 1) for n in (x.shape[axis + 1], shape[axis]))
            places.append(
                reshape(primitives.map(place, *ends, coordinate(shape, axis), *extents), (1, 1, count(shape)))
            )
        read = call.saved["read"] = Bilinear(x, places[0], places[1], self.MARGIN)
        return [read.values().at(0, 0).split(1, *shape).transpose(1, 0, 2, 3)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        by_channel = merged(top_diffs[0].transpose(1, 0, 2, 3), 1, 3)
        return [call.saved["read"].image_gradient(reshape(by_channel, (1, *by_channel.shape)))]
