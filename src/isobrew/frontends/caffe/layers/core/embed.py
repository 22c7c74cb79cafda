"""The Embed layer."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.primitives import add, gather, reshape, scatter_add
from isobrew.ir.reduction import total
from isobrew.ir.tensor import Shape, Tensor


@register("Embed")
class Embed(DeviceLayer):
    """y = weights[x] + bias: a row of `num_output` numbers for each index. The indices get no gradient."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.embed_param
        require(settings.num_output, "num_output must be given and positive")
        require(settings.input_dim, "input_dim must be given and positive")
        weights = Parameter((settings.input_dim, settings.num_output), settings.weight_filler)
        return [weights, Parameter((settings.num_output,), settings.bias_filler)] if settings.bias_term else [weights]

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), (weights, *bias) = call.bottoms, call.params
        call.check_indices(0, weights.shape[0], "index")
        rows = add(gather(weights, 0, reshape(x, (x.size, 1))), *bias)
        return [reshape(rows, (*x.shape, weights.shape[1]))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), (weights, *bias) = call.bottoms, call.params
        dy = reshape(top_diffs[0], (x.size, weights.shape[1]))
        dw = scatter_add(dy, 0, reshape(x, (x.size, 1)), weights.shape[0])
        return [None, dw, *(total(dy, [0]).at(0, 0) for _ in bias)]
