"""The ArgMax layer."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.primitives import concatenate, gather, reshape
from isobrew.ir.tensor import Tensor
from isobrew.limits import MAX_UNROLLED, within
from isobrew.nn.reductions import descending
from isobrew.nn.shapes import axis_of, count


@register("ArgMax")
class ArgMax(DeviceLayer):
    """y = the indices of the `top_k` largest elements along `axis`, or of each sample. It passes no gradient.

    `out_max_val` gives the values instead or, with no `axis`, as well. A tie goes to the higher index,
    and NaN counts as minus infinity.
    """

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), settings = call.bottoms, self.spec.argmax_param
        if settings.HasField("axis"):
            indices, values = self._best(x, axis_of(x.shape, settings.axis))
            return [values if settings.out_max_val else indices]
        require(x.ndim, "its input has no axes")
        indices, values = self._best(reshape(x, (x.shape[0], 1, count(x.shape, 1))), 2)
        y = concatenate([indices, values], 1) if settings.out_max_val else indices
        return [reshape(y, y.shape + (1,) * (x.ndim - 3))]

    def _best(self, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        top_k = self.spec.argmax_param.top_k
        require(1 <= top_k <= x.shape[axis], f"top_k is {top_k}, but must be from 1 to {x.shape[axis]}")
        within(top_k, MAX_UNROLLED, "top_k")
        ranked = descending(x, axis)
        indices = concatenate([next(ranked) for _ in range(top_k)], axis)
        return indices, gather(x, axis, indices)
