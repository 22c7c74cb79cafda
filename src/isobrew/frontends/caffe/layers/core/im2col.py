"""The Im2col layer."""

from collections.abc import Mapping, Sequence
from typing import Any

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.coordinates import CoordinateMap, window_centres
from isobrew.frontends.caffe.layers.registry import register
from isobrew.frontends.caffe.layers.uneven_pads import uneven_pads
from isobrew.ir import primitives
from isobrew.ir.primitives import reshape
from isobrew.ir.scalar import to_float
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.convolution import input_gradient
from isobrew.nn.shapes import axis_of, count
from isobrew.nn.sliding import patches

from .convolution import read_sliding, window_count


@register("Im2col")
class Im2col(DeviceLayer):
    """Each window's channels and taps become the channels of one pixel."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        self.axis = axis_of(bottoms[0], self.spec.convolution_param.axis)
        self.sliding = read_sliding(self.spec.convolution_param, len(bottoms[0]) - self.axis - 1)
        given = uneven_pads(self.spec.convolution_param, self.sliding, bottoms[0][self.axis + 1 :])
        require(not given, "it takes neither pad_mode nor a pad for each side")
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), first, rank = call.bottoms, self.axis + 1, self.sliding.rank
        require(x.ndim == first + rank, f"its input has shape {x.shape}, but must have {first + rank} axes")
        windows = patches(x, self.sliding, window_count(self.sliding, x.shape[first:]))
        taps_first = windows.transpose(*range(first), *range(x.ndim, windows.ndim), *range(first, x.ndim))
        return [primitives.merged(taps_first, self.axis, 1 + rank)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), (dy,), taps = call.bottoms, top_diffs, count(self.sliding.kernel)
        rows = primitives.coordinate((taps, 1, taps), 0), primitives.coordinate((taps, 1, taps), 2)
        identity = reshape(primitives.map(lambda i, j: to_float(i.equals(j)), *rows), (taps, 1, *self.sliding.kernel))
        planes = reshape(dy, (count(x.shape, 0, self.axis + 1), taps, *dy.shape[self.axis + 1 :]))
        return [reshape(input_gradient(planes, identity, self.sliding, x.shape[self.axis + 1 :]), x.shape)]

    @classmethod
    def coordinate_map(cls, settings: Mapping[str, Any]) -> CoordinateMap:
        return window_centres(settings).inverse()
