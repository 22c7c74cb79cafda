"""The Reduction layer."""

from collections.abc import Callable, Sequence

from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.primitives import integers, reshape
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import Operand, Scalar, sign, to_float
from isobrew.ir.tensor import Tensor
from isobrew.nn.shapes import axis_of, count

Unary = Callable[[Scalar], Operand]
TERMS_AND_SLOPES: dict[int, tuple[Unary, Unary]] = {
    pb.ReductionParameter.SUM: (lambda x: x, lambda x: 1.0),
    pb.ReductionParameter.MEAN: (lambda x: x, lambda x: 1.0),
    pb.ReductionParameter.ASUM: (abs, sign),
    pb.ReductionParameter.SUMSQ: (lambda x: x * x, lambda x: 2 * x),
}


@register("Reduction")
class Reduction(DeviceLayer):
    """y = coeff * the sum of x, |x| or x^2, or the mean of x, over every axis from `axis` on."""

    def _scaled(self, amounts: Tensor, terms: int) -> Tensor:
        settings = self.spec.reduction_param
        if settings.operation == pb.ReductionParameter.MEAN:
            amounts = primitives.map(lambda a, n: a / to_float(n), amounts, integers((), (), terms))
        return primitives.map(lambda a: a * settings.coeff, amounts)

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), settings = call.bottoms, self.spec.reduction_param
        axis, (term, _) = axis_of(x.shape, settings.axis), TERMS_AND_SLOPES[settings.operation]
        return [self._scaled(reshape(sum_of(term, x, axes=range(axis, x.ndim)), x.shape[:axis]), count(x.shape, axis))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), (dy,), (_, slope) = call.bottoms, top_diffs, TERMS_AND_SLOPES[self.spec.reduction_param.operation]
        spread = self._scaled(dy, count(x.shape, dy.ndim)).broadcast(x.shape, 0)
        return [primitives.map(lambda a, d: d * slope(a), x, spread)]
