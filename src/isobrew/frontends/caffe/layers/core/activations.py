"""Layers that apply one function to each number."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Elementwise, Parameter, register
from isobrew.ir import primitives
from isobrew.ir.evaluate import compute
from isobrew.ir.functions import exp, log, power, sigmoid, softplus, tanh
from isobrew.ir.scalar import Operand, Scalar, constant, fma, maximum, minimum, select, sign, sqrt, to_float
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.activations import elu, leaky_relu, leaky_relu_gradient, swish


class FusedReLU(NamedTuple):
    """The ReLU that Intel Caffe lets a layer end in."""

    is_on: bool = False
    slope: float = 0.0

    def forward(self, y: Tensor) -> Tensor:
        require(self.slope >= 0, "negative_slope must not be negative: use a ReLU layer")
        return primitives.map(lambda y: leaky_relu(y, self.slope), y) if self.is_on else y

    def backward(self, y: Tensor, dy: Tensor) -> Tensor:
        return primitives.map(lambda y, dy: leaky_relu_gradient(y, dy, self.slope), y, dy) if self.is_on else dy


@register("ReLU")
class ReLU(Elementwise):
    """y = x if x > 0, else negative_slope * x."""

    def function(self, x: Scalar) -> Operand:
        return leaky_relu(x, self.spec.relu_param.negative_slope)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        slope = self.spec.relu_param.negative_slope
        return leaky_relu_gradient(y if slope >= 0 else x, dy, slope)


@register("ReLU6")
class ReLU6(Elementwise):
    """y = min(ReLU(x), 6). OpenCV's min_value and max_value stand in for 0 and 6."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.relu6_param
        self.slope, self.low, self.high = settings.negative_slope, settings.min_value, settings.max_value
        require(self.low <= self.high, f"min_value {self.low:g} is above max_value {self.high:g}")
        require(not (self.low and self.slope), "give either negative_slope or min_value, not both")
        return ()

    def function(self, x: Scalar) -> Operand:
        return minimum(maximum(x, self.low) if self.low else leaky_relu(x, self.slope), self.high)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        above = (
            select(y > self.low, dy, 0.0)
            if self.low
            else leaky_relu_gradient(y if self.slope >= 0 else x, dy, self.slope)
        )
        return select(y < self.high, above, 0.0)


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


@register("Clip")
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


@register("Threshold")
class Threshold(Elementwise):
    """y = 1 if x > threshold, else 0."""

    def function(self, x: Scalar) -> Operand:
        return to_float(x > self.spec.threshold_param.threshold)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        return 0.0


@register("AbsVal")
class AbsVal(Elementwise):
    """y = |x|."""

    def function(self, x: Scalar) -> Operand:
        return abs(x)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        return dy * sign(x)


@register("Sigmoid")
class Sigmoid(Elementwise):
    """y = 1 / (1 + e^-x)."""

    def function(self, x: Scalar) -> Operand:
        return sigmoid(x)

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        return dy * y * (1 - y)


@register("Swish")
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
