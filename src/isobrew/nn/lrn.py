"""Local response normalization and its gradient."""

from typing import NamedTuple

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.functions import power
from isobrew.ir.scalar import Scalar, fma, sqrt
from isobrew.ir.tensor import Tensor

from .sliding import fold_taps


class LocalResponse(NamedTuple):
    """y = x / energy^beta, where energy = k + alpha * mean(x^2) over `size` neighbours along each of the axes."""

    size: int
    axes: tuple[int, ...]
    alpha: float
    beta: float
    k: float

    @property
    def weight(self) -> float:
        """Of each square in the energy."""
        return float(self.alpha / self.size ** len(self.axes))

    def _neighbourhood_sum(self, step: primitives.ScalarFunction, x: Tensor) -> Tensor:
        # Taps further off than the axis is long would only ever add zeros.
        before, after = (
            [min(far, n) if axis in self.axes else 0 for axis, n in enumerate(x.shape)]
            for far in ((self.size - 1) // 2, self.size // 2)
        )
        shape, origin = (*x.shape, *(before[axis] + 1 + after[axis] for axis in self.axes)), [-far for far in before]
        neighbours = primitives.window(x, shape, [(axis, 1) for axis in (*range(x.ndim), *self.axes)], origin)
        return fold_taps(lambda total, x: [step(total, x)], [0.0], neighbours, axes=len(self.axes), dtype=x.dtype)[0]

    def _damped(self, x: Scalar, energy: Scalar) -> Scalar:
        """x / energy^beta. Square roots cost far less than a general power."""
        if self.beta == 0.75:
            return x / (sqrt(energy) * sqrt(sqrt(energy)))
        return x / (sqrt(energy) if self.beta == 0.5 else power(energy, self.beta))

    def normalize(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """y and the energy."""
        require(x.ndim == 4, f"its input has shape {x.shape}, but must have 4 axes")
        squares = self._neighbourhood_sum(lambda total, x: fma(x, x, total), x)
        energy = primitives.map(lambda total: fma(total, self.weight, self.k), squares)
        return primitives.map(self._damped, x, energy), energy

    def gradient(self, x: Tensor, energy: Tensor, dy: Tensor) -> Tensor:
        direct = primitives.map(self._damped, dy, energy)
        pull = primitives.map(lambda direct, x, energy: direct * x / energy, direct, x, energy)
        pulls = self._neighbourhood_sum(lambda total, pull: total + pull, pull)
        factor = -2 * self.weight * self.beta
        return primitives.map(lambda pulls, x, direct: fma(x * factor, pulls, direct), pulls, x, direct)
