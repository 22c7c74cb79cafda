"""PVANet's Proposal. It runs on the host, in float32 operations that have one correct result each."""

import math

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import HostLayer
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.types import Array
from isobrew.nn.boxes import LAST_PIXEL, clipped, decoded, grid_cells
from isobrew.nn.shapes import count
from isobrew.nn.suppression import most_confident, suppress

from .roi_pooling import ROI


def scale_places(length: int) -> list[int]:
    """Where im_info has the scales of x and y. PVANet gives two, and Faster R-CNN one."""
    return [3, 2] if length > 3 else [2, 2]


@register("Proposal", fork=Fork.PVANET)
class Proposal(HostLayer):
    """Moves anchors by their deltas, and keeps the best boxes that no better one overlaps. Corners are inclusive."""

    bottom_count, top_count, works_in_place = (3, 3), (1, 2), False
    is_pure = True

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        settings = self.settings = self.spec.proposal_param
        for field in "ratio", "scale":
            values = getattr(settings, field)
            require(values and all(0 < value < math.inf for value in values), f"{field} must be given and positive")
        require(settings.nms_thresh >= 0, "nms_thresh must not be negative")

    def reshape(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        scores, deltas, info = (blob.shape for blob in bottoms)
        anchors = len(self.settings.ratio) * len(self.settings.scale)
        require(
            len(scores) == 4 and scores[:2] == (1, 2 * anchors) and deltas == (1, 4 * anchors, *scores[2:]),
            f"its scores and deltas have shapes {scores} and {deltas}, but one image with {anchors} anchors needs "
            f"(1, {2 * anchors}, H, W) and (1, {4 * anchors}, H, W)",
        )
        require(count(info) >= 2, f"its im_info has shape {info}, but must hold a height, a width and any scales")
        self.shape_tops(tops, self.settings.post_nms_topn)

    def shape_tops(self, tops: list[Blob], rows: int) -> None:
        for top, shape in zip(tops, [(rows, ROI), (rows,)], strict=False):
            top.reshape(*shape)

    def anchors(self, height: int, width: int) -> tuple[Array, Array]:
        """The centre and the size of each anchor, by row, column, ratio and scale."""
        settings, sizes = self.settings, []
        for ratio in settings.ratio:
            across = math.floor(math.sqrt(settings.base_size**2 / ratio) + 0.5)
            sizes += [(across * scale, math.floor(across * ratio + 0.5) * scale) for scale in settings.scale]
        cells = grid_cells(height, width).reshape(-1, 2)
        centres = np.repeat(cells * settings.feat_stride + settings.base_size / 2, len(sizes), axis=0)
        return centres.astype(np.float32), np.tile(np.array(sizes, np.float32), (len(cells), 1))

    def forward(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        scores, deltas, info = (blob.storage.peek(blob.shape).astype(np.float32) for blob in bottoms)
        centres, sizes = self.anchors(*scores.shape[2:])
        scores = scores[0, scores.shape[1] // 2 :].transpose(1, 2, 0).ravel()
        deltas = deltas[0].transpose(1, 2, 0).reshape(-1, 4)
        with np.errstate(all="ignore"):
            boxes, scores = self.choose(decoded(deltas, centres, sizes), scores, info.ravel())
        self.shape_tops(tops, len(boxes))
        for top, array in zip(tops, [np.pad(boxes, ((0, 0), (1, 0))), scores], strict=False):
            top.storage.write(array.reshape(top.shape))

    def choose(self, corners: Array, scores: Array, info: Array) -> tuple[Array, Array]:
        """The boxes to give, and their scores."""
        settings, boxes = self.settings, clipped(corners, np.tile(info[[1, 0]] - 1, 2))
        least = settings.min_size * (info[scale_places(len(info))] if len(info) > 2 else 1)
        scores = np.where((boxes[:, 2:] - boxes[:, :2] + 1 >= least).all(axis=1), scores, 0)
        best = most_confident(scores, settings.pre_nms_topn)
        kept = best[suppress(boxes[best] + LAST_PIXEL, settings.nms_thresh, most=settings.post_nms_topn)]
        return boxes[kept], scores[kept]
