"""Intel Caffe's `relu` field, which ends a layer in a ReLU."""

from typing import NamedTuple

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.tensor import Tensor
from isobrew.nn.activations import leaky_relu, leaky_relu_gradient


class FusedReLU(NamedTuple):
    is_on: bool = False
    slope: float = 0.0

    def forward(self, y: Tensor) -> Tensor:
        require(self.slope >= 0, "negative_slope must not be negative: use a ReLU layer")
        return primitives.map(lambda y: leaky_relu(y, self.slope), y) if self.is_on else y

    def backward(self, y: Tensor, dy: Tensor) -> Tensor:
        return primitives.map(lambda y, dy: leaky_relu_gradient(y, dy, self.slope), y, dy) if self.is_on else dy
