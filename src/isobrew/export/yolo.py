"""Exports YOLO's detections, and the converters' Upsample."""

from collections.abc import Sequence

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import ROW
from isobrew.frontends.caffe.layers.forks.yolo.detection_output import HeadSettings, YoloOutput, just_below
from isobrew.frontends.caffe.layers.forks.yolo.upsample import ConvertedUpsample

from .builder import FLOAT, Edge, ExportedLayer, Extents, GraphBuilder, exports, fixed
from .resizing import is_dynamic, resize, resized_size
from .shapes import bilinear, repeated
from .sizes import cells, floats, reshaped, sizes


@exports(ConvertedUpsample)
def upsample(g: GraphBuilder, use: ExportedLayer) -> Edge | Sequence[Edge]:
    if use.layer.copies:
        return repeated(g, g.affine(use.x, use.layer.gain), use.layer.copies)
    if use.layer.is_nearest or not is_dynamic(use):
        return resize(g, use)
    return bilinear(g, use.x, resized_size(g, use, use.layer.factors), "align_corners")


def _decode(g: GraphBuilder, layer: YoloOutput, x: Edge, shape: Extents, head: HeadSettings) -> tuple[Edge, Edge]:
    """Each slot's corners and its confidence in each class, in shape (images, slots, ...)."""
    (channels,), count, first = fixed(shape[1:2]), len(head.anchors), layer.objectness_plane
    height, width = sizes(g, x, shape)[2:]
    slots = reshaped(g, g("Transpose", x, perm=[0, 2, 3, 1]), 0, -1, count, channels // count)

    def planes(start: int, stop: int, step: int = 1) -> Edge:
        return g("Slice", slots, [start], [stop], [3], [step])

    grid, step = floats(g, width, height), 1 + layer.deviations
    halves = g("Div", np.array(head.anchors, np.float32) / 2, g("Mul", grid, head.cell_size))
    centres = g("Div", g("Add", g("Sigmoid", planes(0, 2 * step, step)), cells(g, height, width)), grid)
    reach = g("Mul", g("Exp", planes(2 * step, first, step)), halves)
    objectness, classes = g("Sigmoid", planes(first, first + 1)), planes(first + 1, channels // count)
    if layer.deviations:
        objectness = g("Mul", objectness, g("Sub", 1, g("ReduceMean", g("Sigmoid", planes(1, first, 2)), axes=[3])))
    scores = g("Softmax", classes, axis=3) if layer.has_softmax else g("Sigmoid", classes)
    corners = g("Concat", g("Sub", centres, reach), g("Add", centres, reach), axis=3)
    return reshaped(g, corners, 0, -1, 4), reshaped(g, g("Mul", scores, objectness), 0, height * width * count, -1)


@exports(YoloOutput)
def detection_output(g: GraphBuilder, use: ExportedLayer) -> Edge:
    """A box's best class suppresses its others, so only that is a candidate, unless nothing is suppressed."""
    layer, limit = use.layer, use.layer.settings.nms_threshold
    require(limit > 0, "ONNX has no suppression of boxes that do not meet, so nms_threshold must be positive")
    heads = [_decode(g, layer, *three) for three in zip(use.bottoms, use.shapes, layer.heads, strict=True)]
    boxes, confidences = (g("Concat", *parts, axis=1) for parts in zip(*heads, strict=True))
    each = 1 if layer.has_softmax or limit <= 1 else layer.settings.num_classes
    scores, labels = g.many("TopK", 2, confidences, [each])
    boxes = g("Reshape", g("Tile", boxes, [1, 1, each]), [0, -1, 4])
    columns = (g("Reshape", x, [0, -1, 1]) for x in (g("Add", g("Cast", labels, to=FLOAT), 1), scores))
    limits = (np.array([value], np.float32) for value in (min(just_below(limit), 1), layer.floor))
    chosen = g("NonMaxSuppression", boxes, g("Reshape", scores, [0, 1, -1]), g("Shape", boxes, start=1, end=2), *limits)
    rows = g("GatherND", g("Concat", *columns, boxes, axis=2), g("Gather", chosen, [0, 2], axis=1))
    rows = g("Concat", g("Cast", g("Gather", chosen, [0], axis=1), to=FLOAT), rows, axis=1)
    # With no box at all, each image gets a row of -1.
    first, step = (np.array(k, np.int64) for k in (0, 1))
    blanks = g("Where", g("Equal", g("Size", chosen), first), g("Gather", g("Shape", boxes), first), first)
    blanks = g("Unsqueeze", g("Cast", g("Range", first, blanks, step), to=FLOAT), [1])
    blanks = g("Pad", blanks, [0, 0, 0, ROW - 1], -1)
    return g.reshape(g("Concat", rows, blanks, axis=0), (1, 1, None, ROW))
