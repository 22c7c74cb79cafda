"""ReLU6, from MobileNet-SSD."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Elementwise, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.scalar import Operand, Scalar, maximum, minimum, select
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.nn.activations import leaky_relu, leaky_relu_gradient


@register("ReLU6", fork=Fork.MOBILENET_SSD)
class ReLU6(Elementwise):
    """y = min(ReLU(x), 6). OpenCV's min_value and max_value stand in for 0 and 6."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.relu6_param
        self.slope, self.low, self.high = settings.negative_slope, settings.min_value, settings.max_value
        require(self.low <= self.high, f"min_value {self.low:g} is above max_value {self.high:g}")
        require(not (self.low and self.slope), "give either negative_slope or min_value, not both")
        return ()

    def function(self, x: Scalar) -> Operand:
        return minimum(maximum(x, self.low) if self.low else leaky_relu(x, self.slope), self.high)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        above = (
            select(y > self.low, dy, 0.0)
            if self.low
            else leaky_relu_gradient(y if self.slope >= 0 else x, dy, self.slope)
        )
        return select(y < self.high, above, 0.0)

    def may_be_negative(self, reads_signed: bool, parameters: Sequence[Array]) -> bool:
        return bool(self.high < 0 or (reads_signed and (self.low < 0 or self.slope > 0)))
