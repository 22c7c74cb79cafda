"""SENet's Axpy."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.scalar import Scalar, fma
from isobrew.ir.tensor import Tensor
from isobrew.nn.broadcasting import collect


@register("Axpy", fork=Fork.SENET)
class Axpy(DeviceLayer):
    """top = a * x + y, where a has one number for each channel of each image."""

    bottom_count = (3, 3)

    def forward(self, call: Call) -> Sequence[Tensor]:
        a, x, y = call.bottoms
        require(x.shape == y.shape, f"its second and third bottoms differ: shapes {x.shape}, {y.shape}")
        require(
            x.ndim >= 2 and a.shape in (x.shape[:2], x.shape[:2] + (1,) * (x.ndim - 2)),
            f"its first bottom has shape {a.shape}, but must hold one number for each channel of {x.shape}",
        )
        return [primitives.map(fma, a.broadcast(x.shape, 0), x, y)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (a, x, _), (dy,) = call.bottoms, top_diffs
        (da,) = collect(lambda x, dy: [x * dy], x, dy, like=primitives.reshape(a, x.shape[:2]), axis=0)
        return [primitives.reshape(da, a.shape), primitives.map(Scalar.__mul__, a.broadcast(x.shape, 0), dy), dy]
