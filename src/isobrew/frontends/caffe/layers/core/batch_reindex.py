"""The BatchReindex layer."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.primitives import gather, reshape, scatter_add
from isobrew.ir.tensor import Tensor


@register("BatchReindex")
class BatchReindex(DeviceLayer):
    """y[i] = x[indices[i]], for whole samples. The indices get no gradient."""

    bottom_count, works_in_place = (2, 2), False

    def _indices(self, call: Call) -> Tensor:
        x, indices = call.bottoms
        return reshape(indices, indices.shape + (1,) * (x.ndim - 1))

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, indices = call.bottoms
        require(x.ndim, "its input has no axes")
        require(indices.ndim == 1, f"the indices must have one axis, but have shape {indices.shape}")
        call.check_indices(1, x.shape[0], "index")
        return [gather(x, 0, self._indices(call))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [scatter_add(top_diffs[0], 0, self._indices(call), call.bottoms[0].shape[0])]
