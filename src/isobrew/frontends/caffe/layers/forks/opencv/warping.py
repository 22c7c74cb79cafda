"""Layers that read images at places that a second bottom gives: FlowWarp, CropAndResize and MaxUnpool."""

from collections.abc import Callable, Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter, register
from isobrew.frontends.caffe.layers.forks.deeplab.interp import blend
from isobrew.frontends.caffe.layers.forks.segnet.upsample import unpooled, unpooled_back
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import ROW
from isobrew.ir import primitives
from isobrew.ir.lookups import map_with_lookups
from isobrew.ir.primitives import coordinate, integers, merged, reshape
from isobrew.ir.reduction import sums
from isobrew.ir.scalar import Operand, Scalar, minimum, select, to_float, to_int
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.shapes import EXACT_INTEGERS, count

from .resize import require_images


class Bilinear:
    """Images read between their pixels. A place not inside them gives 0; beyond the last pixel, that one repeats."""

    def __init__(self, x: Tensor, rows: Tensor, columns: Tensor, margin: float = 0) -> None:
        """The places have shape (N, 1, count). Up to `margin` before the first pixel, the image is extrapolated."""
        require(count(x.shape, 2) <= EXACT_INTEGERS, f"floats cannot index a plane of size {x.shape[2:]}")

        def around(row: Scalar, column: Scalar, height: Scalar, width: Scalar) -> list[Scalar]:
            inside = (row >= -margin) & (column >= -margin) & (row < to_float(height)) & (column < to_float(width))
            top, left = to_int(row), to_int(column)
            pixels = (
                r * width + c for r in (top, minimum(top + 1, height - 1)) for c in (left, minimum(left + 1, width - 1))
            )
            shares = row - to_float(top), column - to_float(left)
            return [*(select(inside, to_float(at), -1.0) for at in pixels), *(select(inside, s, 0.0) for s in shares)]

        self.shape, self.planes = x.shape, merged(x, 2, 2)
        *self.corners, self.down, self.across = primitives.map_many(
            around, rows, columns, *(integers((), (), n) for n in x.shape[2:])
        )

    def _map(self, function: primitives.ScalarFunctions) -> list[Tensor]:
        def reading(read: Callable[[Scalar], Scalar], down: Scalar, across: Scalar, *at: Scalar) -> Sequence[Operand]:
            return function(*(read(to_int(pixel)) for pixel in at), down, across)

        return map_with_lookups(reading, self.planes, 2, self.down, self.across, *self.corners, inner=1)

    def values(self) -> Tensor:
        return self._map(lambda a, b, c, d, down, across: [blend(blend(a, b, across), blend(c, d, across), down)])[0]

    def image_gradient(self, dy: Tensor) -> Tensor:
        def shared(dy: Scalar, down: Scalar, across: Scalar) -> list[Scalar]:
            return [dy * vertical * level for vertical in (1 - down, down) for level in (1 - across, across)]

        parts = zip(primitives.map_many(shared, dy, self.down, self.across), self.corners, strict=True)
        summed = primitives.add(*(primitives.scatter_add(part, 2, at, count(self.shape, 2)) for part, at in parts))
        return summed.split(2, *self.shape[2:])

    def place_gradients(self, dy: Tensor) -> list[Tensor]:
        """By column, and by row."""
        slopes = self._map(lambda a, b, c, d, down, across: [blend(b - a, d - c, down), blend(c - a, d - b, across)])
        return sums(lambda dy, *slopes: [dy * slope for slope in slopes], dy, *slopes, axes=[1])


@register("FlowWarp")
class FlowWarp(DeviceLayer):
    """y[row, column] = x[row + flow[1], column + flow[0]], bilinearly."""

    bottom_count = (2, 2)

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, flow = call.bottoms
        require_images(x)
        needed = (x.shape[0], 2, *x.shape[2:])
        require(flow.shape == needed, f"its flow has shape {flow.shape}, but must have shape {needed}")
        rows, columns = (
            primitives.map(lambda own, move: to_float(own) + move, coordinate(move.shape, axis), move)
            for axis, move in [(2, flow.part(1, 1, 1)), (3, flow.part(1, 0, 1))]
        )
        read = call.saved["read"] = Bilinear(x, merged(rows, 2, 2), merged(columns, 2, 2))
        return [read.values().split(2, *x.shape[2:])]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        read, dy = call.saved["read"], merged(top_diffs[0], 2, 2)
        by_flow = primitives.concatenate(read.place_gradients(dy), 1)
        return [read.image_gradient(dy), by_flow.split(2, *call.bottoms[1].shape[2:])]


@register("CropAndResize")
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


@register("MaxUnpool")
class MaxUnpool(DeviceLayer):
    """Each pixel among zeros, at the index that MAX pooling gave as its second top. A third bottom gives the size."""

    bottom_count = (2, 3)

    def forward(self, call: Call) -> Sequence[Tensor]:
        require_images(*call.bottoms)
        if len(call.bottoms) == 3:
            return [unpooled(call, call.bottoms[2].shape[2:])]
        settings = self.spec.max_unpool_param
        kernel, stride, pad = (
            [getattr(settings, f"pool_{name}_{side}") for side in "hw"] for name in ("k", "stride", "pad")
        )
        require(all(kernel + stride), "pool_k_h, pool_k_w, pool_stride_h and pool_stride_w must be given and positive")
        sides = zip(call.bottoms[0].shape[2:], kernel, stride, pad, strict=True)
        size = tuple((n - 1) * s + k - 2 * p for n, k, s, p in sides)
        require(min(size) > 0, f"pad {tuple(pad)} leaves nothing of an input of shape {call.bottoms[0].shape}")
        return [unpooled(call, size)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [unpooled_back(call, top_diffs[0]), None, *(primitives.full(x.shape, 0.0) for x in call.bottoms[2:])]
