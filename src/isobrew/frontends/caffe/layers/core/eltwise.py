"""The Eltwise layer."""

import functools
from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import MANY, Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.scalar import Scalar, select
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import Array


def _times(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else primitives.map(lambda a: a * factor, x)


def _product(tensors: Sequence[Tensor]) -> Tensor:
    return functools.reduce(lambda a, b: primitives.map(lambda p, q: p * q, a, b), tensors)


def _maximum(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The largest and its number. As in Caffe, the second wins a tie with the first, and later ones lose ties."""

    def first_pair(a: Scalar, b: Scalar) -> list[Scalar]:
        return [select(a > b, a, b), select(a > b, 0.0, 1.0)]

    def challenge(number: int, best: Scalar, winner: Scalar, x: Scalar) -> list[Scalar]:
        return [select(x > best, x, best), select(x > best, number, winner)]

    found = primitives.map_many(first_pair, *tensors[:2])
    for number, tensor in enumerate(tensors[2:], 2):
        found = primitives.map_many(functools.partial(challenge, number), *found, tensor)
    return found


@register("Eltwise")
class Eltwise(DeviceLayer):
    """The sum of coeff * x over the bottoms, their product or their maximum; from OpenCV, quotient or minimum."""

    bottom_count = (2, MANY)
    keeps_positions = True

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.eltwise_param
        self.operation, self.coefficients = settings.operation, list(settings.coeff) or [1.0] * len(bottoms)
        require(
            len(self.coefficients) == len(bottoms), f"it has {len(settings.coeff)} coeff for {len(bottoms)} bottoms"
        )
        require(not settings.coeff or self.operation != pb.EltwiseParameter.PROD, "PROD takes no coeff")
        require(not settings.coeff or self.operation <= pb.EltwiseParameter.MAX, "DIV and MIN take no coeff")
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        for x in call.bottoms:
            require(x.shape == call.bottoms[0].shape, f"its bottoms differ: shapes {call.bottoms[0].shape}, {x.shape}")
        if self.operation == pb.EltwiseParameter.SUM:
            return [primitives.add(*map(_times, call.bottoms, self.coefficients))]
        if self.operation == pb.EltwiseParameter.PROD:
            return [_product(call.bottoms)]
        if self.operation == pb.EltwiseParameter.DIV:
            return [functools.reduce(functools.partial(primitives.map, Scalar.__truediv__), call.bottoms)]
        side = -1 if self.operation == pb.EltwiseParameter.MIN else 1
        y, call.saved["winner"] = _maximum([_times(x, side) for x in call.bottoms])
        return [_times(y, side)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        xs, (dy,) = call.bottoms, top_diffs
        if self.operation == pb.EltwiseParameter.SUM:
            return [_times(dy, coefficient) for coefficient in self.coefficients]
        if self.operation == pb.EltwiseParameter.PROD:
            return [_product([*xs[:k], *xs[k + 1 :], dy]) for k in range(len(xs))]
        if self.operation == pb.EltwiseParameter.DIV:
            for_divisors = (primitives.map(lambda x, y, dy: -dy * y / x, x, call.tops[0], dy) for x in xs[1:])
            return [primitives.map(Scalar.__truediv__, dy, _product(xs[1:])), *for_divisors]
        return primitives.map_many(
            lambda winner, dy: [select(winner.equals(k), dy, 0.0) for k in range(len(xs))], call.saved["winner"], dy
        )

    def may_be_negative(self, reads_signed: bool, parameters: Sequence[Array]) -> bool:
        return reads_signed or min(self.coefficients) < 0
