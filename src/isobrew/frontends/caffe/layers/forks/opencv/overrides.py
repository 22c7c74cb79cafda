"""Caffe's layers as OpenCV computes them, where no field selects that. isobrew.dnn puts these in their place."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from isobrew.errors import ModelError
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.core import batch_norm, eltwise, reshape, scale
from isobrew.frontends.caffe.layers.forks.faster_rcnn import proposal
from isobrew.frontends.caffe.layers.forks.faster_rcnn.roi_pooling import ROI
from isobrew.frontends.caffe.layers.forks.ssd import prior_box
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import Array
from isobrew.nn.boxes import clipped
from isobrew.nn.broadcasting import leading
from isobrew.nn.normalization import standardized
from isobrew.nn.shapes import axis_of, count
from isobrew.nn.suppression import most_confident, suppress


class ForwardOnly(DeviceLayer):
    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        raise ModelError(f"{self.type} has no gradient")


@register("opencv::MVN", fork=Fork.OPENCV)
class MVN(ForwardOnly):
    """eps is added under the root."""

    keeps_positions = True

    def forward(self, call: Call) -> Sequence[Tensor]:
        settings = self.spec.mvn_param
        eps = settings.eps if settings.normalize_variance else None
        return [standardized(call.bottoms[0], 1 if settings.across_channels else 2, eps)]


@register("opencv::BatchNorm", fork=Fork.OPENCV)
class BatchNorm(ForwardOnly, batch_norm.BatchNorm):
    """Without use_global_stats, each sample is normalized by itself, and then by a mean of 0 and a variance of 1."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        parameters = super().setup(*bottoms)
        self.eps, self.is_local, self.uses_stored = self.settings.eps, not self.uses_stored, True
        return parameters

    def stored(self, call: Call) -> list[Tensor]:
        return [primitives.full((self.channels,), k) for k in (0, 1)] if self.is_local else super().stored(call)

    def forward(self, call: Call) -> Sequence[Tensor]:
        if self.is_local:
            call = dataclasses.replace(call, bottoms=[standardized(call.bottoms[0], 2, self.eps)])
        return batch_norm.BatchNorm.forward(self, call)


@register("opencv::Eltwise", fork=Fork.OPENCV)
class Eltwise(ForwardOnly, eltwise.Eltwise):
    """A bottom with one number for each channel is repeated over the others' pixels."""

    def forward(self, call: Call) -> Sequence[Tensor]:
        shape = max((x.shape for x in call.bottoms), key=count)
        per_channel = shape[:2] + (1,) * (len(shape) - 2)
        bottoms = [x.broadcast(shape) if x.shape == per_channel else x for x in call.bottoms]
        return eltwise.Eltwise.forward(self, dataclasses.replace(call, bottoms=bottoms))


@register("opencv::Scale", fork=Fork.OPENCV)
class Scale(ForwardOnly, scale.Scale):
    """A second bottom needs only the right count."""

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, *given = call.bottoms
        if given and not call.params:
            call = dataclasses.replace(call, bottoms=[x, leading(given[0], x, axis_of(x.shape, self.settings.axis))])
        return scale.Scale.forward(self, call)


@register("opencv::Reshape", fork=Fork.OPENCV)
class Reshape(reshape.Reshape):
    """Positive dims replace only the last axes that hold as many numbers. A second bottom gives the shape itself."""

    bottom_count = (1, 2)

    def top_shape(self, shape: Shape) -> Shape:
        settings = self.spec.reshape_param
        dims = tuple(settings.shape.dim)
        if min(dims, default=0) > 0 and settings.axis >= 0:
            end = len(shape) if settings.num_axes == -1 else settings.axis + settings.num_axes
            starts = [first for first in range(end) if count(shape, first, end) == count(dims)]
            if starts and (starts[0] > settings.axis or count(shape, settings.axis, end) != count(dims)):
                return (*shape[: starts[0 if starts[0] > settings.axis else -1]], *dims, *shape[end:])
        return super().top_shape(shape)

    def forward(self, call: Call) -> Sequence[Tensor]:
        x, *like = call.bottoms
        return [primitives.reshape(x, like[0].shape if like else self.top_shape(x.shape))]


@register("opencv::PriorBox", fork=Fork.OPENCV)
class PriorBox(prior_box.PriorBox):
    """It clips by default, does not truncate sizes, and takes the image's size from its bottom alone."""

    is_opencv = True

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        super().setup(*bottoms)
        self.image_size = None
        return ()


@register("opencv::Proposal", fork=Fork.OPENCV)
class Proposal(proposal.Proposal):
    """No box is too small, and rows of zeros fill the tops up to post_nms_topn."""

    def shape_tops(self, tops: list[Blob], rows: int) -> None:
        for top, columns in zip(tops, (ROI, 1), strict=False):
            top.reshape(self.settings.post_nms_topn, columns)

    def choose(self, corners: Array, scores: Array, info: Array) -> tuple[Array, Array]:
        settings, boxes = self.settings, clipped(corners, np.tile(np.trunc(info[[1, 0]]) - 1, 2))
        best = most_confident(scores, settings.pre_nms_topn or -1)
        best = best[scores[best] > 0]
        kept = best[suppress(boxes[best], settings.nms_thresh, most=settings.post_nms_topn, inclusive=True)]
        spare = (0, settings.post_nms_topn - len(kept))
        return np.pad(boxes[kept], (spare, (0, 0))), np.pad(scores[kept], spare)
