"""Exports the face recognition forks' layers. Flip goes with the OCR forks' Reverse."""

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.layers.forks.faces.channel_scale import ChannelScale
from isobrew.frontends.caffe.layers.forks.faces.inner_distance import InnerDistance
from isobrew.frontends.caffe.layers.forks.faces.label_specific_add import LabelSpecificAdd
from isobrew.frontends.caffe.layers.forks.faces.normalize import EPSILON, NormalizeChannels
from isobrew.ir.types import Array

from .builder import Edge, ExportedLayer, GraphBuilder, Operand, exports
from .sizes import reshaped, sizes


def _unit_vectors(weights: Array, axis: int) -> Array:
    lengths = np.linalg.norm(weights.astype(np.float64), axis=axis, keepdims=True)
    return np.asarray(weights / np.where(lengths, lengths, 1), np.float32)


def with_unit_weights(use: ExportedLayer) -> ExportedLayer:
    """An InnerProduct with the weights that its passes use."""
    settings = use.spec.inner_product_param
    if not settings.normalize:
        return use
    return use._replace(params=[_unit_vectors(use.params[0], int(not settings.transpose)), *use.params[1:]])


def weights_from_bottoms(g: GraphBuilder, use: ExportedLayer) -> list[Operand]:
    """The weights, and any bias, of an InnerProduct that has more than one bottom."""
    return [g("Flatten", use.bottoms[1]), *(g("Reshape", bias, [-1]) for bias in use.bottoms[2:]), *use.params]


def _single_zero(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    """A second top that the layer does not write."""
    return [g.edge(np.zeros(1, np.float32)) for _ in use.top_shapes[1:]]


@exports(NormalizeChannels)
def normalize_channels(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    x = g("Unsqueeze", use.x, list(range(use.rank, 4))) if use.rank < 4 else use.x
    if use.layer.order == 1:
        norms = g("Add", g("ReduceL1", x, axes=[1]), EPSILON)
    else:
        norms = g("Sqrt", g("Add", g("ReduceSumSquare", x, axes=[1]), EPSILON))
    return [g("Div", x, norms), norms][: len(use.top_shapes)]


@exports(ChannelScale)
def channel_scale(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    settings, shape = use.spec.channel_scale_param, sizes(g, use.x, use.shapes[0])
    if not settings.do_forward:
        return [use.x, *_single_zero(g, use)]
    if not settings.global_scale:
        return [g("Mul", use.x, reshaped(g, use.bottoms[1], shape[0], 1, *shape[2:]))]
    require(not use.layer.is_training, "in TRAIN it moves its global scale")
    scale = g.edge(use.params[0])
    return [g("Mul", use.x, scale), scale][: len(use.top_shapes)]


@exports(LabelSpecificAdd)
def label_specific_add(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    require(not use.layer.is_training, "its margin is for training")
    return [use.x, *_single_zero(g, use)]


@exports(InnerDistance)
def inner_distance(g: GraphBuilder, use: ExportedLayer) -> Edge:
    settings = use.spec.inner_distance_param
    if use.params:
        centres = g.edge(_unit_vectors(use.params[0], 1) if settings.normalize else use.params[0])
    else:
        centres = g("Flatten", use.bottoms[1])
    offsets = g("Sub", g("Unsqueeze", g("Flatten", use.x, axis=settings.axis), [1]), centres)
    y = g("ReduceL1" if use.layer.order == 1 else "ReduceSumSquare", offsets, axes=[2], keepdims=0)
    return y if settings.axis % use.rank == 1 else g.reshape(y, use.top_shapes[0])
