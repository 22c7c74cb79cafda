"""NormFace's InnerDistance."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.primitives import reshape
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.distances import distance_gradient, distances
from isobrew.nn.normalization import unit_vectors
from isobrew.nn.shapes import axis_of, count

from .normalize import ORDERS


@register("InnerDistance", fork=Fork.HAPPYNEAR)
class InnerDistance(DeviceLayer):
    """y = sum((x - w)^2), or sum(|x - w|), for each row w of the weights, which are as InnerProduct's."""

    bottom_count, works_in_place, sign = (1, 2), False, "never negative"

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.inner_distance_param
        require(settings.distance_type in ORDERS, f'distance_type is "{settings.distance_type}", not "L2" or "L1"')
        self.order = ORDERS[settings.distance_type]
        if len(bottoms) == 2:
            return ()
        require(settings.num_output, "num_output must be given and positive")
        width = count(bottoms[0], axis_of(bottoms[0], settings.axis))
        return [Parameter((settings.num_output, width), settings.weight_filler)]

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, weights = *call.bottoms, *call.params
        axis = axis_of(x.shape, self.settings.axis)
        width = count(x.shape, axis)
        require(
            weights.ndim and count(weights.shape, 1) == width,
            f"its weights have shape {weights.shape}, but an input of shape {x.shape} needs rows of {width}",
        )
        if call.params and self.settings.normalize:
            weights = call.project(0, unit_vectors(weights, 1))
        rows, centres = reshape(x, (count(x.shape, 0, axis), width)), reshape(weights, (weights.shape[0], width))
        call.saved.update(rows=rows, centres=centres)
        return [reshape(distances(rows, centres, self.order), (*x.shape[:axis], centres.shape[0]))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x, weights), rows, centres = (*call.bottoms, *call.params), call.saved["rows"], call.saved["centres"]
        dy = reshape(top_diffs[0], (rows.shape[0], centres.shape[0]))
        return [
            reshape(distance_gradient(rows, centres, self.order, dy), x.shape),
            reshape(distance_gradient(centres, rows, self.order, dy.transpose(1, 0)), weights.shape),
        ]
