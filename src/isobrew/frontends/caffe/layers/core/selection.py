"""Layers that pick elements or samples: ArgMax, BatchReindex and Filter."""

from collections.abc import Sequence

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import MANY, Call, DeviceLayer, HostLayer, register
from isobrew.ir.primitives import concatenate, gather, reshape, scatter_add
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


@register("Filter")
class Filter(HostLayer):
    """y = the samples of x whose selector, the last bottom, is not 0. There is a top for each other bottom.

    It runs on the host, since the data decide the shape of its tops.
    """

    bottom_count, top_count, works_in_place = (2, MANY), (1, MANY), False

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        require(len(tops) == len(bottoms) - 1, "it needs one top for each bottom but the last, which selects")
        self._batch, self._kept = 0, np.arange(0)

    def reshape(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        selector = bottoms[-1].shape
        require(selector and count(selector, 1) == 1, f"the selector has shape {selector}, not one number a sample")
        if selector[0] != self._batch:  # all are kept until a forward pass has looked
            self._batch, self._kept = selector[0], np.arange(selector[0])
        for bottom, top in zip(bottoms, tops, strict=False):
            require(bottom.shape[:1] == selector[:1], f"shape {bottom.shape} does not fit a selector of {selector}")
            top.reshape(len(self._kept), *bottom.shape[1:])

    def forward(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        self._kept = np.flatnonzero(bottoms[-1].storage.peek(bottoms[-1].shape))
        self.reshape(bottoms, tops)
        for bottom, top in zip(bottoms, tops, strict=False):
            top.storage.write(bottom.storage.peek(bottom.shape)[self._kept])

    def backward(self, tops: list[Blob], propagate_down: list[bool], bottoms: list[Blob]) -> None:
        for top, is_needed, bottom in zip(tops, propagate_down, bottoms, strict=False):
            if is_needed:
                dy = top.diff_storage.peek(top.shape)
                dx = np.zeros(bottom.shape, dy.dtype)
                dx[self._kept] = dy
                bottom.diff_storage.write(dx)
