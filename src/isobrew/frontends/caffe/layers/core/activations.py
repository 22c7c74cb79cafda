"""Layers that apply one function to each number."""

import math
from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends import traits
from isobrew.frontends.caffe.layers.base import Elementwise, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.evaluate import compute
from isobrew.ir.functions import exp, log, power, sigmoid, softplus, tanh
from isobrew.ir.scalar import Operand, Scalar, constant, fma, maximum, minimum, select, sign, sqrt, to_float
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.nn.activations import elu, leaky_relu, leaky_relu_gradient, swish


@register("ReLU")
class ReLU(Elementwise):
    """y = x if x > 0, else negative_slope * x."""

    def function(self, x: Scalar) -> Operand:
        return leaky_relu(x, self.spec.relu_param.negative_slope)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        slope = self.spec.relu_param.negative_slope
        return leaky_relu_gradient(y if slope >= 0 else x, dy, slope)

    def may_be_negative(self, reads_signed: bool, parameters: Sequence[Array]) -> bool:
        return reads_signed and self.spec.relu_param.negative_slope > 0


@register("ELU")
class ELU(Elementwise):
    """y = x if x > 0, else alpha * (e^x - 1). NVCaffe multiplies that by lambda, for SELU."""

    @property
    def gain(self) -> float:
        return float(getattr(self.spec.elu_param, "lambda"))

    def function(self, x: Scalar) -> Operand:
        return elu(x, self.spec.elu_param.alpha, self.gain)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        alpha = self.spec.elu_param.alpha
        return select((y if min(alpha, self.gain) >= 0 else x) > 0, dy * self.gain, dy * (y + alpha * self.gain))


@register("Clip", fork=Fork.MASTER)
class Clip(Elementwise):
    """y = max(min, min(x, max))."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.clip_param
        require(settings.HasField("min") and settings.HasField("max"), "clip_param needs both min and max")
        self.low, self.high = settings.min, settings.max
        require(self.low <= self.high, f"min {self.low:g} is above max {self.high:g}")
        return ()

    def function(self, x: Scalar) -> Operand:
        return maximum(minimum(x, self.high), self.low)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        return select((x >= self.low) & (x <= self.high), dy, 0.0)

    def may_be_negative(self, reads_signed: bool, parameters: Sequence[Array]) -> bool:
        return bool(self.low < 0 and (reads_signed or self.high < 0))


@register("Threshold")
class Threshold(Elementwise):
    """y = 1 if x > threshold, else 0."""

    sign = "never negative"

    def function(self, x: Scalar) -> Operand:
        return to_float(x > self.spec.threshold_param.threshold)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        return 0.0


@register("AbsVal")
class AbsVal(Elementwise):
    """y = |x|."""

    sign = "never negative"

    def function(self, x: Scalar) -> Operand:
        return abs(x)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        return dy * sign(x)


@register("Sigmoid")
class Sigmoid(Elementwise):
    """y = 1 / (1 + e^-x)."""

    sign = "never negative"

    def function(self, x: Scalar) -> Operand:
        return sigmoid(x)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        return dy * y * (1 - y)


@register("Swish", fork=Fork.MASTER)
class Swish(Elementwise):
    """y = x * sigmoid(beta * x)."""

    def function(self, x: Scalar) -> Operand:
        return swish(x, self.spec.swish_param.beta)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        scaled = x * self.spec.swish_param.beta
        gate = sigmoid(scaled)
        return dy * gate * fma(scaled, 1 - gate, 1.0)


@register("TanH")
class TanH(Elementwise):
    """y = tanh(x)."""

    def function(self, x: Scalar) -> Operand:
        return tanh(x)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        return dy * fma(-y, y, 1.0)


@register("BNLL")
class BNLL(Elementwise):
    """y = ln(1 + e^x)."""

    sign = "never negative"

    def function(self, x: Scalar) -> Operand:
        return softplus(x)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        return dy * sigmoid(x)


def _affine(x: Scalar, scale: float, shift: float) -> Scalar:
    if scale == 0:
        return constant(shift)
    return fma(x, scale, shift) if shift else x * scale


def _natural_log(base: float) -> float:
    require(base == -1 or 0 < base < math.inf, f"base must be positive, or -1 for e, but is {base:g}")
    return 1.0 if base == -1 else float(compute(log, base))


@register("Exp")
class Exp(Elementwise):
    """y = base^(shift + scale * x). A base of -1 means e."""

    sign = "never negative"

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.exp_param
        log_base = _natural_log(settings.base)
        self.scale: float = settings.scale * log_base
        self.shift: float = settings.shift * log_base
        return ()

    def function(self, x: Scalar) -> Operand:
        return exp(_affine(x, self.scale, self.shift))

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        return dy * y * self.scale


@register("Log")
class Log(Elementwise):
    """y = log_base(shift + scale * x). A base of -1 means e."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.log_param
        require(settings.base != 1, "base must not be 1")
        self.scale: float = settings.scale
        self.shift: float = settings.shift
        self.base_scale = 1 / _natural_log(settings.base)
        return ()

    def function(self, x: Scalar) -> Operand:
        return log(_affine(x, self.scale, self.shift)) * self.base_scale

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        return dy * (self.scale * self.base_scale) / _affine(x, self.scale, self.shift)


@register("Power")
class Power(Elementwise):
    """y = (shift + scale * x)^power."""

    def function(self, x: Scalar) -> Operand:
        settings = self.spec.power_param
        base = _affine(x, settings.scale, settings.shift)
        return sqrt(base) if settings.power == 0.5 else power(base, settings.power)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        settings = self.spec.power_param
        factor: float = settings.power * settings.scale
        if factor == 0:
            return 0.0
        if settings.power == 0.5:
            return dy * factor / y
        return dy * factor * power(_affine(x, settings.scale, settings.shift), settings.power - 1)

    def power(self, parameters: Sequence[Array]) -> traits.PowerFormula | None:
        settings = self.spec.power_param
        return (
            traits.PowerFormula(settings.power, settings.scale, settings.shift)
            if settings.power not in (0, 1)
            else None
        )

    def may_be_negative(self, reads_signed: bool, parameters: Sequence[Array]) -> bool:
        settings = self.spec.power_param
        given = traits.PowerFormula(settings.power, settings.scale, settings.shift)
        return given.may_be_negative(reads_signed)
