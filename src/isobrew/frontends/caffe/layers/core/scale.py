"""Layers that apply a small array across a large one: Scale, Bias and PReLU."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter, register
from isobrew.ir import primitives
from isobrew.ir.primitives import ScalarFunctions, reshape
from isobrew.ir.reduction import sums
from isobrew.ir.scalar import fma, select
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.shapes import axis_of


def spread(small: Tensor, shape: Shape, axis: int) -> Tensor:
    """Repeats an array whose axes are those of `shape` from `axis` on. A single number fits anywhere."""
    first = axis_of(shape, axis) if small.ndim else 0
    require(
        shape[first : first + small.ndim] == small.shape,
        f"shape {small.shape} does not match the axes of its input {shape} from axis {first} on",
    )
    return small.broadcast(shape, first)


def collect(terms: ScalarFunctions, *tensors: Tensor, like: Tensor, axis: int) -> list[Tensor]:
    """The transpose of `spread`: sums each of the terms over the axes along which `like` was repeated."""
    shape = tensors[0].shape
    first = axis_of(shape, axis) if like.ndim else 0
    axes = [*range(first), *range(first + like.ndim, len(shape))]
    return [reshape(found, like.shape) for found in sums(terms, *tensors, axes=axes)]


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
    """y = scale * x + bias. The scale is the second bottom or else is learned; the bias is optional."""

    bottom_count = (1, 2)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.scale_param
        shape = bottoms[1] if len(bottoms) == 2 else _learned_shape(settings, bottoms[0])
        scale = [Parameter(shape, settings.filler if settings.HasField("filler") else 1.0)] * (len(bottoms) == 1)
        return [*scale, Parameter(shape, settings.bias_filler)] if settings.bias_term else scale

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, *small = *call.bottoms, *call.params
        require(
            small[0].shape == small[-1].shape, f"its scale has shape {small[0].shape}, but its bias {small[-1].shape}"
        )
        factors = [spread(tensor, x.shape, self.settings.axis) for tensor in small]
        return [primitives.map(fma if self.settings.bias_term else lambda x, scale: x * scale, x, *factors)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x, *small), (dy,), axis = (*call.bottoms, *call.params), top_diffs, self.settings.axis
        dx = primitives.map(lambda dy, scale: dy * scale, dy, spread(small[0], x.shape, axis))
        return [dx, *collect(lambda x, dy: [dy * x, dy][: len(small)], x, dy, like=small[0], axis=axis)]


@register("Bias")
class Bias(DeviceLayer):
    """y = x + bias. The bias is the second bottom or else is learned."""

    bottom_count = (1, 2)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.bias_param
        return () if len(bottoms) == 2 else [Parameter(_learned_shape(settings, bottoms[0]), settings.filler)]

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, bias = *call.bottoms, *call.params
        return [primitives.add(x, spread(bias, x.shape, self.settings.axis))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (_, bias), (dy,) = (*call.bottoms, *call.params), top_diffs
        return [dy, *collect(lambda dy: [dy], dy, like=bias, axis=self.settings.axis)]


@register("PReLU")
class PReLU(DeviceLayer):
    """y = x if x > 0, else slope * x, with a learned slope for each channel or one for all."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.prelu_param
        require(len(bottoms[0]) >= 2, f"its input has shape {bottoms[0]}, but must have at least 2 axes")
        shape = () if settings.channel_shared else bottoms[0][1:2]
        return [Parameter(shape, settings.filler if settings.HasField("filler") else 0.25)]

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), (slope,) = call.bottoms, call.params
        return [primitives.map(lambda x, slope: select(x > 0, x, x * slope), x, spread(slope, x.shape, 1))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), (slope,), (dy,) = call.bottoms, call.params, top_diffs
        dx = primitives.map(lambda x, dy, slope: select(x > 0, dy, dy * slope), x, dy, spread(slope, x.shape, 1))
        return [dx, *collect(lambda x, dy: [select(x > 0, 0.0, dy * x)], x, dy, like=slope, axis=1)]
