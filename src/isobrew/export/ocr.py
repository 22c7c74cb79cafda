"""Exports the text recognition forks' layers. Transpose goes with Permute."""

import warnings

import numpy as np

from isobrew.errors import ModelWarning, require
from isobrew.frontends.caffe.layers.forks.ocr.axes import Reverse
from isobrew.frontends.caffe.layers.forks.ocr.decoding import CTCGreedyDecoder
from isobrew.frontends.caffe.layers.forks.ocr.dense_block import EPSILON, DenseBlock
from isobrew.frontends.caffe.layers.forks.ocr.indicator import ContinuationIndicator
from isobrew.frontends.caffe.layers.forks.ocr.lstm import Lstm
from isobrew.ir.types import Array

from .builder import BOOL, FLOAT, INT64, Edge, ExportedLayer, GraphBuilder, exports, fixed
from .recurrent import factor, unrolled
from .shapes import END


@exports(Reverse)
def reverse(g: GraphBuilder, use: ExportedLayer) -> Edge:
    axes = use.layer.axes(use.shapes[0])
    return g("Slice", use.x, [-1] * len(axes), [-END] * len(axes), axes, [-1] * len(axes)) if axes else use.x


@exports(ContinuationIndicator)
def continuation_indicator(g: GraphBuilder, use: ExportedLayer) -> Edge:
    return g.edge((np.indices(fixed(use.top_shapes[0]))[0] > 0).astype(np.float32))


def _in_onnx_order(gates: Array) -> Array:
    """From input, forget, output, candidate to input, output, forget, candidate."""
    return gates.reshape(4, -1)[[0, 2, 1, 3]].reshape(1, *gates.shape)


@exports(Lstm)
def lstm(g: GraphBuilder, use: ExportedLayer) -> Edge:
    x, width = g("Reshape", use.x, [0, 0, -1]), use.layer.width
    if not use.layer.carries:
        input_weights, recurrent_weights, bias = map(_in_onnx_order, use.params)
        biases = np.hstack([bias, np.zeros_like(bias)])
        return g("Squeeze", g("LSTM", x, input_weights, recurrent_weights, biases, hidden_size=width), [1])
    warnings.warn(
        f'exported, layer "{use.layer.name}" starts each run from a state of zeros', ModelWarning, stacklevel=2
    )
    driven, (steps,) = g("Add", g("MatMul", x, factor(use, 0)), use.params[2]), fixed(use.shapes[0][:1])
    conts = g("Cast", g("Cast", g("Reshape", use.bottoms[1], [0, -1]), to=BOOL), to=FLOAT)
    zeros = g.edge(np.zeros((1, 1, width), np.float32))
    return unrolled(g, steps, driven, conts, g.edge(factor(use, 1)), [zeros, zeros], is_lstm=True)[0]


@exports(CTCGreedyDecoder)
def greedy_decoder(g: GraphBuilder, use: ExportedLayer) -> Edge:
    require(len(use.bottoms) == 1, "with labels it gives an accuracy; export the net's deploy version")
    blank = use.layer.blank(*fixed(use.shapes[0][2:3]))
    best = g("Transpose", g("ArgMax", g("Reshape", use.x, [0, 0, -1]), axis=2, keepdims=0))
    dropped = g("Equal", best, [blank])
    if use.spec.ctc_decoder_param.ctc_merge_repeated:
        before = g("Slice", g("Pad", best, [0, 1, 0, 0], np.array(blank, np.int64)), [0], [-1], [1])
        dropped = g("Or", dropped, g("Equal", best, before))
    # Kept classes go to the columns from 1 on, and the others are added up in column 0, which is then cut off.
    kept = g("Cast", g("Not", dropped), to=INT64)
    places = g("Mul", g("CumSum", kept, np.array(1, np.int64)), kept)
    empty = g("Pad", g("ConstantOfShape", g("Shape", best)), [0, 1, 0, 0])
    raised = g("ScatterElements", empty, places, g("Add", g("Cast", best, to=FLOAT), 1), axis=1, reduction="add")
    return g("Unsqueeze", g("Sub", g("Slice", raised, [1], [END], [1]), 1), [2, 3])


@exports(DenseBlock)
def dense_block(g: GraphBuilder, use: ExportedLayer) -> Edge:
    require(not use.layer.is_training, "in TRAIN it moves its statistics")
    x, steps, divisor = use.x, use.layer.steps, use.params[-1][0] or np.float32(1)
    for step in range(steps):
        filters, *vectors = use.params[step:-1:steps]
        scale, bias, mean, variance = (vector.ravel() for vector in vectors)
        y = g("BatchNormalization", x, scale, bias, mean / divisor, variance / divisor, epsilon=EPSILON)
        x = g("Concat", x, g("Conv", g("Relu", y), filters[:, :, ::-1, ::-1], pads=[1] * 4), axis=1)
    return x
