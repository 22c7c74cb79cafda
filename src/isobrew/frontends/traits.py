"""What a Caffe layer or an ONNX node says about itself, so that no tool keeps a list of type names."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array

# "kept": an output is negative only if an input is.
Sign = Literal["any", "kept", "never negative"]


class PowerFormula(NamedTuple):
    """y = (shift + scale * x)^exponent."""

    exponent: float
    scale: float = 1.0
    shift: float = 0.0

    @property
    def is_whole(self) -> bool:
        return self.exponent.is_integer()

    def base_may_be_negative(self, reads_signed: bool) -> bool:
        return self.shift < 0 or self.scale < 0 or (reads_signed and self.scale != 0)

    def may_be_negative(self, reads_signed: bool) -> bool:
        return self.exponent % 2 == 1 and self.base_may_be_negative(reads_signed)


class Statistics(NamedTuple):
    """What a batch normalization has stored for each channel, in float64."""

    mean: Array
    variance: Array
    eps: float

    @classmethod
    def of(cls, mean: Array, variance: Array, eps: float) -> "Statistics":
        return cls(mean.astype(np.float64).ravel(), variance.astype(np.float64).ravel(), eps)


class Traits:
    """The defaults claim nothing. `parameters` are the operation's weights or constant operands, in order."""

    @property
    def is_pointwise(self) -> bool:
        """Whether each output comes from one element of each operand, with no sum to reorder."""
        return False

    @property
    def sign(self) -> Sign:
        """For the simple cases of `may_be_negative`."""
        return "any"

    @property
    def averages_windows(self) -> bool:
        """Whether it is an average pooling, about whose divisor runtimes disagree."""
        return False

    def flops(self, inputs: Sequence[Shape], parameters: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        """Two for each product of a convolution or a matrix product. Beside those, other operations cost little."""
        return 0

    def may_be_negative(self, reads_signed: bool, parameters: Sequence[Array]) -> bool:
        """Whether an output may be below zero, given whether an input may."""
        return self.sign == "any" or (self.sign == "kept" and reads_signed)

    def power(self, parameters: Sequence[Array]) -> PowerFormula | None:
        """If it raises its input to a fixed power other than 0 and 1, which no runtime computes."""
        return None

    def statistics(self, parameters: Sequence[Array]) -> Statistics | None:
        """If it normalizes by stored statistics."""
        return None
