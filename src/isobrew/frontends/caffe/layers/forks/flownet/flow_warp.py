"""FlowNet2's FlowWarp."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.primitives import coordinate, merged
from isobrew.ir.scalar import to_float
from isobrew.ir.tensor import Tensor
from isobrew.nn.shapes import require_images
from isobrew.nn.warping import Bilinear


@register("FlowWarp", fork=Fork.FLOWNET)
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
