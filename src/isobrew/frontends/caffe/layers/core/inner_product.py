"""The InnerProduct layer."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Drawing, Parameter
from isobrew.frontends.caffe.layers.fused_relu import FusedReLU
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.arithmetic import DEFAULT, Arithmetic
from isobrew.ir.primitives import reshape
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.broadcasting import bias_gradient, with_bias
from isobrew.nn.convolution import without_subnormals
from isobrew.nn.matrices import matrix_gradient, product_flops, times_weights
from isobrew.nn.normalization import unit_vectors
from isobrew.nn.shapes import axis_of, count


@register("InnerProduct")
class InnerProduct(DeviceLayer):
    """y = x weights^T + bias, where a row of x is everything from `axis` on.

    In happynear's fork, a second bottom is the weights and a third the bias. With `normalize`, each pass first scales
    each output's learned weights to length 1, and stores them.
    """

    bottom_count = (1, 3)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.inner_product_param
        self.relu = FusedReLU(settings.relu, settings.negative_slope)
        self.inputs = count(bottoms[0], axis_of(bottoms[0], settings.axis))
        if len(bottoms) > 1:
            require(not settings.transpose, "transpose is not for weights that are a second bottom")
            require(settings.bias_term or len(bottoms) == 2, "a third bottom is the bias, so it needs bias_term")
            learns_bias = settings.bias_term and len(bottoms) == 2
            return [Parameter(bottoms[1][:1], settings.bias_filler)] if learns_bias else []
        require(settings.num_output, "num_output must be given and positive")
        shape = (self.inputs, settings.num_output) if settings.transpose else (settings.num_output, self.inputs)
        weights = Parameter(shape, settings.weight_filler)
        return [weights, Parameter((settings.num_output,), settings.bias_filler)] if settings.bias_term else [weights]

    def _operands(self, call: Call) -> list[Tensor]:
        """The weights, and the bias if there is one."""
        weights, *bias = *call.bottoms[1:], *call.params
        if len(call.bottoms) == 1:
            if self.settings.normalize:
                weights = call.project(0, unit_vectors(weights, int(not self.settings.transpose)))
            return [weights, *bias]
        require(
            weights.ndim and count(weights.shape, 1) == self.inputs,
            f"its second bottom is the weights, so it must have shape (outputs, {self.inputs}), not {weights.shape}",
        )
        outputs = weights.shape[0]
        for vector in bias:
            require(vector.size == outputs, f"it has {outputs} outputs, but a bias of shape {vector.shape}")
        return [reshape(weights, (outputs, self.inputs)), *(reshape(vector, (outputs,)) for vector in bias)]

    @property
    def _weights_arithmetic(self) -> Arithmetic:
        """Weights that are a second bottom are data, whose rows must not change each other's bits."""
        return self.arithmetic if len(self.spec.bottom) == 1 else DEFAULT

    def _matrix(self, call: Call) -> Tensor:
        """Inputs by outputs."""
        weights = without_subnormals(call.saved["weights"])
        return weights if self.settings.transpose else weights.transpose(1, 0)

    def forward(self, call: Call) -> Sequence[Tensor]:
        x = call.bottoms[0]
        axis = axis_of(x.shape, self.settings.axis)
        require(
            count(x.shape, axis) == self.inputs,
            f"its weights take {self.inputs} inputs, but an input of shape {x.shape} gives {count(x.shape, axis)}",
        )
        call.saved["weights"], *bias = self._operands(call)
        y = times_weights(reshape(x, (*x.shape[:axis], self.inputs)), self._matrix(call), self._weights_arithmetic)
        return [self.relu.forward(with_bias(y, axis, *bias))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x, *given), dy = call.bottoms, self.relu.backward(call.tops[0], top_diffs[0])
        rows = count(dy.shape, 0, -1)
        flat_x, flat_dy = reshape(x, (rows, self.inputs)), reshape(dy, (rows, dy.shape[-1]))
        dx = times_weights(flat_dy, self._matrix(call).transpose(1, 0), self._weights_arithmetic)
        pair = (flat_dy, flat_x) if self.settings.transpose else (flat_x, flat_dy)
        dw = matrix_gradient(*pair, self._weights_arithmetic)
        dx = reshape(dx, x.shape)
        if x.ndim > 2 and dy.ndim == 2:  # back to the layout that the layers over images work in
            dx = primitives.copy(dx, inner=1)
        weights, *bias = *given, *call.params
        return [dx, reshape(dw, weights.shape), *(reshape(bias_gradient(flat_dy, 1), each.shape) for each in bias)]

    def flops(self, inputs: Sequence[Shape], parameters: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return product_flops(inputs[0], (*inputs, *parameters)[1], outputs[0])

    def max_norm_axes(self) -> Sequence[int] | None:
        return [int(self.settings.transpose)] if len(self.spec.bottom) == 1 else None

    @classmethod
    def drawing(cls, spec: Message) -> Drawing:
        return Drawing("#CC33FF", edge_label=str(spec.inner_product_param.num_output), shows_rates=True)
