"""Dropout."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.random import Words, uniform
from isobrew.ir.scalar import Scalar, select
from isobrew.ir.tensor import Shape, Tensor


@register("Dropout")
class Dropout(DeviceLayer):
    """In training, y = 0 with probability dropout_ratio, else x / (1 - dropout_ratio). In testing, y = x.

    Without scale_train, both are multiplied by 1 - dropout_ratio. With sample_weights_test, testing is like training.
    """

    is_pointwise = keeps_positions = True
    sign = "kept"

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.dropout_param
        self.ratio, self.is_random = settings.dropout_ratio, self.is_training or settings.sample_weights_test
        require(0 <= self.ratio < 1, f"dropout_ratio must be at least 0 and below 1, but is {self.ratio:g}")
        if settings.scale_train:
            self.factor = 1 / (1 - self.ratio) if self.is_random else 1
        else:
            self.factor = 1 if self.is_random else 1 - self.ratio
        return ()

    def _dropped(self, call: Call, x: Tensor) -> Tensor:
        def thin(words: Words, element: Scalar) -> Scalar:
            return select(uniform(words) < self.ratio, 0.0, element * self.factor)

        if self.is_random and self.ratio:
            return call.random(thin, x.shape, x)
        return x if self.factor == 1 else primitives.map(lambda x: x * self.factor, x)

    def forward(self, call: Call) -> Sequence[Tensor]:
        return [self._dropped(call, call.bottoms[0])]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [self._dropped(call, top_diffs[0])]
