"""Exports the layers of region-based detectors: Proposal, ROIPooling and PSROIPooling."""

import math

import numpy as np

from isobrew.frontends.caffe.layers.forks.faster_rcnn.proposal import Proposal, scale_places
from isobrew.frontends.caffe.layers.forks.faster_rcnn.roi_pooling import ROI, PSROIPooling, ROIPooling

from .builder import FLOAT, Edge, ExportedLayer, GraphBuilder, exports, fixed


@exports(Proposal)
def proposal(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    settings, (_, channels, height, width) = use.layer.settings, fixed(use.shapes[0])
    scores = g("Slice", use.x, [channels // 2], [channels], [1])
    scores, deltas = (
        g.reshape(g("Transpose", x, perm=[0, 2, 3, 1]), shape)
        for x, shape in [(scores, (None,)), (use.bottoms[1], (None, 4))]
    )
    info, (centres, sizes) = g.reshape(use.bottoms[2], (None,)), use.layer.anchors(height, width)
    moves, growths = g.many("Split", 2, deltas, axis=1)
    centre, reach = g("Add", g("Mul", moves, sizes), centres), g("Mul", g("Exp", growths), sizes / 2)
    last = g("Sub", g("Gather", info, [1, 0]), 1)
    low, high = (g("Max", g("Min", g(op, centre, reach), last), 0) for op in ("Sub", "Add"))
    beyond = g("Add", high, 1)
    length = math.prod(fixed(use.shapes[2]))
    least = g("Mul", g("Gather", info, scale_places(length)), settings.min_size) if length > 2 else settings.min_size
    spare = g("Sub", g("Sub", beyond, low), least)
    scores = g("Where", g("Less", g("ReduceMin", spare, axes=[1], keepdims=0), 0), 0, scores)
    scores, best = g.many("TopK", 2, scores, [min(settings.pre_nms_topn, len(centres))])
    outlines = g.reshape(g("Gather", g("Concat", low, beyond, axis=1), best), (1, None, 4))
    limits = [settings.post_nms_topn], np.array([min(settings.nms_thresh, 1)], np.float32)
    chosen = g("NonMaxSuppression", outlines, g.reshape(scores, (1, 1, None)), *limits)
    kept = g("Gather", chosen, np.array(2, np.int64), axis=1)
    rois = g("Pad", g("Gather", g("Concat", low, high, axis=1), g("Gather", best, kept)), [0, 1, 0, 0])
    return [rois, g("Gather", scores, kept)][: len(use.top_shapes)]


@exports(ROIPooling)
def roi_pooling(g: GraphBuilder, use: ExportedLayer) -> Edge:
    rois = g.reshape(use.bottoms[1], (None, ROI))
    return g("MaxRoiPool", use.x, rois, pooled_shape=use.layer.grid, spatial_scale=use.layer.scale)


def _shares(g: GraphBuilder, first: Edge, last: Edge, bins: int, size: int, scale: float) -> Edge:
    """Along one axis, each pixel's share in the mean of each bin of each region."""
    first, last = (g("Mul", g("Sign", x), g("Floor", g("Add", g("Abs", x), 0.5))) for x in (first, last))
    start = g("Mul", first, scale)
    length = g("Div", g("Max", g("Sub", g("Mul", g("Add", last, 1), scale), start), 0.1), bins)
    index, pixels = np.arange(bins, dtype=np.float32)[:, None], np.arange(size, dtype=np.float32)
    low, high = (g(op, g("Add", start, g("Mul", length, k))) for op, k in [("Floor", index), ("Ceil", index + 1)])
    inside = g("Cast", g("And", g("LessOrEqual", low, pixels), g("Greater", high, pixels)), to=FLOAT)
    return g("Div", inside, g("Max", g("ReduceSum", inside, [2]), 1))


@exports(PSROIPooling)
def position_sensitive_pooling(g: GraphBuilder, use: ExportedLayer) -> Edge:
    (bins, _), (height, width) = use.layer.grid, fixed(use.shapes[0][2:])
    image, x1, y1, x2, y2 = g.many("Split", ROI, g.reshape(use.bottoms[1], (None, ROI, 1)), axis=1)
    rows, columns = (_shares(g, *ends, bins, n, use.layer.scale) for ends, n in [((y1, y2), height), ((x1, x2), width)])
    x = g.reshape(use.x, (None, use.layer.outputs, bins, bins, height, width))
    by_image = g("Einsum", g("Einsum", x, columns, equation="ncijhw,rjw->rncijh"), rows, equation="rncijh,rih->rncij")
    zero, one = (np.array(k, np.int64) for k in (0, 1))
    numbers = g("Cast", g("Range", zero, g("Gather", g("Shape", x), zero), one), to=FLOAT)
    is_own = g("Equal", g.reshape(image, (None, 1, 1, 1, 1)), g.reshape(numbers, (None, 1, 1, 1)))
    return g("ReduceSum", g("Where", is_own, by_image, 0), [1], keepdims=0)
