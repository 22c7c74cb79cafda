"""Local response normalization."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter, register
from isobrew.ir import primitives
from isobrew.ir.functions import power
from isobrew.ir.scalar import Scalar, fma, sqrt
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.sliding import fold_taps


@register("LRN")
class LRN(DeviceLayer):
    """y = x / (k + alpha * mean(x^2))^beta, the mean being over neighbouring channels or pixels, zeros beyond."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.lrn_param
        self.size, self.beta = settings.local_size, settings.beta
        require(self.size % 2, f"local_size must be odd, but is {self.size}")
        across = settings.norm_region == pb.LRNParameter.ACROSS_CHANNELS
        self.axes = (1,) if across else (2, 3)
        self.k: float = settings.k if across else 1.0  # Caffe ignores k within a channel
        if settings.HasField("bias"):
            self.k = settings.bias
        taps = self.size ** len(self.axes)
        self.alpha = settings.alpha if settings.norm_by_size else settings.alpha * taps
        self.weight = self.alpha / taps
        return ()

    def _neighbourhood_sum(self, step: primitives.ScalarFunction, x: Tensor) -> Tensor:
        # Taps further off than the axis is long would only ever add zeros.
        reach = [min(self.size // 2, n) if axis in self.axes else 0 for axis, n in enumerate(x.shape)]
        shape, origin = (*x.shape, *(2 * reach[axis] + 1 for axis in self.axes)), [-far for far in reach]
        neighbours = primitives.window(x, shape, [(axis, 1) for axis in (*range(x.ndim), *self.axes)], origin)
        return fold_taps(lambda total, x: [step(total, x)], [0.0], neighbours, axes=len(self.axes))[0]

    def _damped(self, x: Scalar, energy: Scalar) -> Scalar:
        """x / energy^beta. Square roots cost far less than a general power."""
        if self.beta == 0.75:
            return x / (sqrt(energy) * sqrt(sqrt(energy)))
        return x / (sqrt(energy) if self.beta == 0.5 else power(energy, self.beta))

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,) = call.bottoms
        require(x.ndim == 4, f"its input has shape {x.shape}, but must have 4 axes")
        squares = self._neighbourhood_sum(lambda total, x: fma(x, x, total), x)
        energy = call.saved["energy"] = primitives.map(lambda total: fma(total, self.weight, self.k), squares)
        return [primitives.map(self._damped, x, energy)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), (dy,), energy = call.bottoms, top_diffs, call.saved["energy"]
        direct = primitives.map(self._damped, dy, energy)
        pull = primitives.map(lambda direct, x, energy: direct * x / energy, direct, x, energy)
        pulls = self._neighbourhood_sum(lambda total, pull: total + pull, pull)
        factor = -2 * self.weight * self.beta
        return [primitives.map(lambda pulls, x, direct: fma(x * factor, pulls, direct), pulls, x, direct)]
