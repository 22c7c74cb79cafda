"""SphereFace's MarginInnerProduct."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.functions import power
from isobrew.ir.primitives import reshape
from isobrew.ir.scalar import Scalar, maximum
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.margins import angular_margin, angular_margin_gradient
from isobrew.nn.matrices import Dense, matrix_gradient, product_flops
from isobrew.nn.normalization import unit_vectors
from isobrew.nn.shapes import axis_of, count

from .rows import labelled_rows


@register("MarginInnerProduct", fork=Fork.SPHEREFACE)
class MarginInnerProduct(DeviceLayer):
    """y = x W^T, with the angle to each label's row taken m times. Each pass first stores W with rows of length 1.

    The plain score is blended in with the weight lambda, which anneals and is the second top.
    W's gradient is the plain product's, as in the fork.
    """

    bottom_count, top_count, works_in_place = (2, 2), (1, 2), False

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.margin_inner_product_param
        require(settings.num_output, "num_output must be given and positive")
        self.m: int = settings.type + 1
        width = count(bottoms[0], axis_of(bottoms[0], settings.axis))
        return [Parameter((settings.num_output, width), settings.weight_filler)]

    def _lambda(self, earlier_passes: Scalar) -> Scalar:
        settings = self.settings
        t = earlier_passes + (settings.iteration + 1)
        return maximum(settings.base * power(1 + settings.gamma * t, -settings.power), settings.lambda_min)

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, labels = labelled_rows(call, self.settings.axis, *call.params[0].shape)
        dense = Dense(call.project(0, unit_vectors(call.params[0], 1)))
        y, blend = dense(x), primitives.map(self._lambda, call.earlier_passes())
        if self.m > 1:
            y, *call.saved["factors"] = angular_margin(x, y, labels, self.m, blend)
        call.saved.update(x=x, labels=labels, dense=dense)
        return [reshape(y, (*call.bottoms[0].shape[: self.settings.axis], y.shape[1])), reshape(blend, (1,))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        x, labels, dense = (call.saved[name] for name in ("x", "labels", "dense"))
        dy = reshape(top_diffs[0], (x.shape[0], self.settings.num_output))
        if self.m > 1:
            a, b = call.saved["factors"]
            dx = angular_margin_gradient(x, dense.weights, labels, a, b, dy)
        else:
            dx = dense.input_gradient(dy)
        return [reshape(dx, call.bottoms[0].shape), None, matrix_gradient(x, dy)]

    def flops(self, inputs: Sequence[Shape], parameters: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return product_flops(inputs[0], parameters[0], outputs[0])
