"""Layers that apply a small array across a large one: Scale and Bias."""

import math
from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.scalar import fma, maximum, minimum
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.broadcasting import collect, spread
from isobrew.nn.shapes import axis_of


def _learned_shape(settings: Message, shape: Shape) -> Shape:
    if settings.num_axes == 0:
        return ()
    first = axis_of(shape, settings.axis)
    require(
        -1 <= settings.num_axes <= len(shape) - first,
        f"num_axes {settings.num_axes} from axis {first} is out of range for shape {shape}",
    )
    return shape[first:] if settings.num_axes == -1 else shape[first : first + settings.num_axes]


@register("Scale")
class Scale(DeviceLayer):
    """y = scale * x + bias. The scale is the second bottom or else is learned; the bias is optional.

    With happynear's `min_value` or `max_value`, each pass first clamps the learned scale, and stores it.
    """

    bottom_count = (1, 2)
    is_pointwise = keeps_positions = True

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.scale_param
        self.low = settings.min_value if settings.HasField("min_value") else -math.inf
        self.high = settings.max_value if settings.HasField("max_value") else math.inf
        self.clamps = (self.low, self.high) != (-math.inf, math.inf)
        require(len(bottoms) == 1 or not self.clamps, "min_value and max_value are for a learned scale, not a bottom")
        shape = bottoms[1] if len(bottoms) == 2 else _learned_shape(settings, bottoms[0])
        scale = [Parameter(shape, settings.filler if settings.HasField("filler") else 1.0)] * (len(bottoms) == 1)
        return [*scale, Parameter(shape, settings.bias_filler)] if settings.bias_term else scale

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, *small = *call.bottoms, *call.params
        require(
            small[0].shape == small[-1].shape, f"its scale has shape {small[0].shape}, but its bias {small[-1].shape}"
        )
        if self.clamps:
            small[0] = call.project(0, primitives.map(lambda s: minimum(maximum(s, self.low), self.high), small[0]))
        call.saved["scale"] = small[0]
        factors = [spread(tensor, x.shape, self.settings.axis) for tensor in small]
        return [primitives.map(fma if self.settings.bias_term else lambda x, scale: x * scale, x, *factors)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x, *small), (dy,), axis = (*call.bottoms, *call.params), top_diffs, self.settings.axis
        dx = primitives.map(lambda dy, scale: dy * scale, dy, spread(call.saved["scale"], x.shape, axis))
        return [dx, *collect(lambda x, dy: [dy * x, dy][: len(small)], x, dy, like=small[0], axis=axis)]


@register("Bias")
class Bias(DeviceLayer):
    """y = x + bias. The bias is the second bottom or else is learned."""

    bottom_count = (1, 2)
    is_pointwise = keeps_positions = True

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.bias_param
        return () if len(bottoms) == 2 else [Parameter(_learned_shape(settings, bottoms[0]), settings.filler)]

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, bias = *call.bottoms, *call.params
        return [primitives.add(x, spread(bias, x.shape, self.settings.axis))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (_, bias), (dy,) = (*call.bottoms, *call.params), top_diffs
        return [dy, *collect(lambda dy: [dy], dy, like=bias, axis=self.settings.axis)]
