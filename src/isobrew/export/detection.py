"""Exports SSD's PriorBox and DetectionOutput."""

import math

import numpy as np

from isobrew.devices import open_device
from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.layers.base import Call
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import ROW, DetectionOutput
from isobrew.frontends.caffe.layers.forks.ssd.prior_box import PriorBox
from isobrew.ir.scalar import FLOAT_MAX
from isobrew.ir.tensor import Value
from isobrew.nn.boxes import LAST_PIXEL
from isobrew.plan.program import Program

from .builder import FLOAT, Edge, ExportedLayer, GraphBuilder, exports, fixed
from .sizes import Count, Size, cells, floats, listed, product, reshaped, sizes

NO_SCORE = -math.inf


@exports(PriorBox)
def prior_box(g: GraphBuilder, use: ExportedLayer) -> Edge:
    """At a fixed size a constant, which the layer itself works out."""
    if any(None in shape[2:] for shape in use.shapes):
        return _dynamic_priors(g, use)
    bottoms = [Value((1, 1, *fixed(shape[2:]))).whole() for shape in use.shapes]
    tops = use.layer.forward(Call(use.layer, bottoms, [], lambda: bottoms[0], lambda name, shape: bottoms[0]))
    device = open_device("reference")
    executable = device.compile(Program({}, tops))
    executable.run()
    return g.edge(device.download(executable.outputs[0]))


def _dynamic_priors(g: GraphBuilder, use: ExportedLayer) -> Edge:
    layer, (grid, image) = use.layer, (sizes(g, *pair)[2:] for pair in zip(use.bottoms, use.shapes, strict=True))
    extent = np.array(layer.image_size, np.float32) if layer.image_size else floats(g, *image[::-1])
    step = np.array(layer.step, np.float32) if layer.step else g("Div", extent, floats(g, *grid[::-1]))
    offsets = np.tile(np.array(layer.offsets, np.float32), (len(layer.sizes), 1))
    reach = np.repeat(np.array(layer.sizes, np.float32) / 2, len(layer.offsets), axis=0)
    centres = g("Mul", g("Add", cells(g, *grid), offsets), step)
    boxes = g("Concat", g("Sub", centres, reach), g("Add", centres, reach), axis=2)
    if use.spec.prior_box_param.normalized_bbox:
        boxes = g("Div", boxes, g("Tile", extent, [2]))
    else:
        boxes = g("Sub", boxes, LAST_PIXEL)
    variances = g("Expand", np.array(layer.variances, np.float32), g("Shape", boxes))
    return reshaped(g, g("Concat", g("Clip", boxes, 0, 1) if layer.clips else boxes, variances, axis=0), 1, 2, -1)


def _decode(g: GraphBuilder, settings: Message, offsets: Edge, corners: Edge, variances: Edge) -> Edge:
    """The corners of the boxes. The last two axes of `offsets` are the prior and the four numbers."""
    if not settings.normalized_bbox and settings.code_type == pb.PriorBoxParameter.CENTER_SIZE:
        corners = g("Add", corners, LAST_PIXEL)
    if settings.loc_pred_transposed:
        offsets = g("Gather", offsets, [1, 0, 3, 2], axis=-1)
    offsets = offsets if settings.variance_encoded_in_target else g("Mul", offsets, variances)
    low, high = g.many("Split", 2, corners, axis=-1)
    size = g("Sub", high, low)
    if settings.code_type == pb.PriorBoxParameter.CORNER:
        return g("Add", corners, offsets)
    if settings.code_type == pb.PriorBoxParameter.CORNER_SIZE:
        return g("Add", corners, g("Mul", offsets, g("Concat", size, size, axis=-1)))
    moves, growths = g.many("Split", 2, offsets, axis=-1)
    centre = g("Add", g("Mul", moves, size), g("Mul", g("Add", low, high), 0.5))
    reach = g("Mul", g("Exp", growths), g("Mul", size, 0.5))
    return g("Concat", g("Sub", centre, reach), g("Add", centre, reach), axis=-1)


def _only(g: GraphBuilder, scores: Edge, places: Edge, axis: int) -> Edge:
    """The scores at those places, and none elsewhere."""
    blank = g("Expand", NO_SCORE, g("Shape", scores))
    return g("ScatterElements", blank, places, g("GatherElements", scores, places, axis=axis), axis=axis)


def _at_most(g: GraphBuilder, count: Count, limit: int) -> Count:
    return min(count, limit) if isinstance(count, int) else Size(g, g("Min", count.edge, [limit]))


@exports(DetectionOutput)
def detection_output(g: GraphBuilder, use: ExportedLayer) -> Edge:
    """Every class keeps a row for each of its candidates to the end. One that drops out only loses its score."""
    settings, nms, (locations, confidences, priors) = use.layer.settings, use.layer.settings.nms_param, use.bottoms[:3]
    require(nms.eta == 1, "ONNX has no suppression with an eta below 1")
    require(nms.top_k or not nms.HasField("top_k"), "its top_k of 0 leaves no boxes")
    classes, count = settings.num_classes, product(sizes(g, priors, use.shapes[2])[2:]) // 4
    each = _at_most(g, count, nms.top_k) if nms.top_k > 0 else count
    candidates = classes * each

    def reshape(x: Edge, *extents: Count) -> Edge:
        return reshaped(g, x, -1, *extents)

    offsets = g("Transpose", reshape(locations, count, use.layer.location_sets, 4), perm=[0, 2, 1, 3])
    priors = reshape(g("Slice", priors, [0], [1]), count, 4)
    corners, variances = (g("Gather", priors, np.array(k, np.int64)) for k in (0, -1))
    if len(use.bottoms) == 5:
        corners = _decode(g, settings, reshape(use.bottoms[4], 1, count, 4), corners, variances)
    boxes = _decode(g, settings, offsets, corners, variances)
    if settings.clip:
        shapes = [
            *use.shapes[:3],
            *((1, 1, *fixed(shape[2:])) for shape in use.shapes[3:] if not use.layer.is_filtered),
        ]
        boxes = g("Min", g("Relu", boxes), np.array(use.layer.far_corner(shapes) * 2, np.float32))
    scores = reshape(confidences, count, classes)
    if use.layer.is_filtered:
        is_empty = g("Less", g("Gather", reshape(use.bottoms[3], count, 2), [1], axis=2), settings.objectness_score)
        scores = g("Where", is_empty, (np.arange(classes) == 0).astype(np.float32), scores)
    scores = g("Transpose", scores, perm=[0, 2, 1])
    is_background = (np.arange(classes) == settings.background_label_id)[:, None]
    scores, places = g.many("TopK", 2, g("Where", is_background, NO_SCORE, scores), listed(g, each))
    places = g("Expand", g("Unsqueeze", places, [3]), [1, 1, 1, 4])
    boxes = g("GatherElements", g("Expand", boxes, [1, classes, 1, 1]), places, axis=2)

    floor = settings.confidence_threshold if settings.HasField("confidence_threshold") else -FLOAT_MAX
    outlines = boxes if settings.normalized_bbox else g("Add", boxes, LAST_PIXEL)
    by_class = reshape(outlines, each, 4), reshape(scores, 1, each)
    limits = (np.array([limit], np.float32) for limit in (min(nms.nms_threshold, 1), floor))
    chosen = g("NonMaxSuppression", *by_class, listed(g, each), *limits)
    chosen = g("ReduceSum", g("Mul", chosen, listed(g, each, 0, 1)), [1], keepdims=0)
    kept = reshape(_only(g, reshape(scores), chosen, 0), candidates)
    if settings.keep_top_k >= 0 and (most := _at_most(g, candidates, settings.keep_top_k)) != candidates:
        kept = _only(g, kept, g.many("TopK", 2, kept, listed(g, most))[1], 1)

    first, step = (np.array(k, np.int64) for k in (0, 1))
    images = g("Cast", g("Range", first, g("Gather", g("Shape", scores), first), step), to=FLOAT)
    numbers = g.reshape(images, (None, 1, 1)), np.arange(classes, dtype=np.float32)[:, None]
    columns = [g.reshape(x, (None, 1)) for x in (*(g("Expand", n, g("Shape", scores)) for n in numbers), scores)]
    rows = g("Concat", *columns, g.reshape(boxes, (None, 4)), axis=1)
    if not settings.group_by_classes:
        kept, order = g.many("TopK", 2, kept, listed(g, candidates))
        order = g("Expand", g("Unsqueeze", order, [2]), [1, 1, ROW])
        rows = reshape(g("GatherElements", reshape(rows, candidates, ROW), order, axis=1), ROW)
    # With no box at all, Caffe gives each image a row of -1.
    blanks = g("Pad", g.reshape(images, (None, 1)), [0, 0, 0, ROW - 1], -1)
    is_empty = g("Expand", g("Equal", g("ReduceMax", kept, keepdims=0), NO_SCORE), g("Shape", images))
    shown = g("Concat", g("Greater", g.reshape(kept, (None,)), NO_SCORE), is_empty, axis=0)
    return g.reshape(g("Compress", g("Concat", rows, blanks, axis=0), shown, axis=0), (1, 1, None, ROW))
