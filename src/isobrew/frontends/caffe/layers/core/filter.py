"""The Filter layer."""

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import MANY, HostLayer
from isobrew.frontends.caffe.layers.registry import register
from isobrew.nn.shapes import count


@register("Filter")
class Filter(HostLayer):
    """y = the samples of x whose selector, the last bottom, is not 0. There is a top for each other bottom.

    It runs on the host, since the data decide the shape of its tops.
    """

    bottom_count, top_count, works_in_place = (2, MANY), (1, MANY), False
    is_pure = True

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
