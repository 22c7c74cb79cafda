"""Fast R-CNN's SmoothL1Loss."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call
from isobrew.frontends.caffe.layers.losses.base import Loss
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.scalar import Operand, Scalar
from isobrew.ir.tensor import Tensor
from isobrew.nn.losses import grand_total, known_count, smooth_l1, smooth_l1_slope


@register("SmoothL1Loss", fork=Fork.FAST_RCNN)
class SmoothL1Loss(Loss):
    """loss = sum outside * f(inside * (a - b)) / N, where f(d) is (sigma d)^2 / 2 until its slope is 1, then straight.

    The optional third and fourth bottoms are the inside and outside weights, which get no gradient.
    """

    bottom_count = (2, 4)

    @property
    def curvature(self) -> float:
        sigma: float = self.spec.smooth_l1_loss_param.sigma
        require(sigma > 0, "sigma must be positive")
        return sigma * sigma

    def summed(self, call: Call) -> tuple[Tensor, Tensor]:
        def term(a: Scalar, b: Scalar, inside: Operand = 1, outside: Operand = 1) -> Scalar:
            d, k = (a - b) * inside, self.curvature
            return smooth_l1(d, k) * outside

        shapes = [bottom.shape for bottom in call.bottoms]
        require(
            all(shape == shapes[0] for shape in shapes), f"its bottoms differ: shapes {', '.join(map(str, shapes))}"
        )
        return grand_total(term, *call.bottoms), known_count(shapes[0][0])

    def gradients(self, call: Call, weight: Tensor) -> Sequence[Tensor | None]:
        def both(w: Scalar, a: Scalar, b: Scalar, inside: Operand = 1, outside: Operand = 1) -> list[Scalar]:
            d, k = (a - b) * inside, self.curvature
            slope = smooth_l1_slope(d, k) * inside * outside * w
            return [slope, -slope]

        return primitives.map_many(both, weight, *call.bottoms)
