"""The Parameter layer."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.tensor import Shape, Tensor


@register("Parameter")
class ParameterLayer(DeviceLayer):
    """A learned array as a blob."""

    bottom_count = (0, 0)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        shape = tuple(self.spec.parameter_param.shape.dim)
        require(min(shape, default=0) >= 0, f"shape {shape} has a negative dim")
        return [Parameter(shape, self.spec.parameter_param.blob_filler)]

    def forward(self, call: Call) -> Sequence[Tensor]:
        return call.params

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return top_diffs
