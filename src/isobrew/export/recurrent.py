"""Exports RNN and LSTM, unrolled over time, since ONNX's own operators cannot restart a sequence where `cont` says."""

import warnings

import numpy as np

from isobrew.errors import ModelWarning
from isobrew.frontends.caffe.layers.core.recurrent import LSTM, LSTMUnit
from isobrew.frontends.caffe.layers.core.recurrent_base import Recurrent
from isobrew.ir.types import Array

from .builder import Edge, ExportedLayer, GraphBuilder, exports, fixed


def _unit(g: GraphBuilder, gates: Edge, c_before: Edge, cont: Edge) -> list[Edge]:
    """h and c."""
    entry, forget, output, candidate = g.many("Split", 4, gates, axis=2)
    kept = g("Mul", g("Mul", cont, g("Sigmoid", forget)), c_before)
    c = g("Add", kept, g("Mul", g("Sigmoid", entry), g("Tanh", candidate)))
    return [g("Mul", g("Sigmoid", output), g("Tanh", c)), c]


@exports(LSTMUnit)
def lstm_unit(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    c_before, gates, cont = use.bottoms
    return _unit(g, gates, c_before, g("Unsqueeze", cont, [2]))[::-1]


def factor(use: ExportedLayer, index: int) -> Array:
    """block16 rounds a product with a matrix, but no recurrent layer. A stack of one matrix keeps the layer's bits.

    ONNX Runtime is slower with a stack, so other arithmetics write the matrix.
    """
    matrix: Array = use.params[index].T
    return matrix[None] if use.layer.arithmetic.blocks else matrix


def unrolled(
    g: GraphBuilder, steps: int, driven: Edge, conts: Edge, recur: Edge, state: list[Edge], is_lstm: bool
) -> list[Edge]:
    """Every step's h, then the last state. `driven` is the inputs' part of the gates."""
    hidden, time_steps = [], (g.many("Split", steps, x, axis=0) for x in (driven, g("Unsqueeze", conts, [2])))
    for drive, cont in zip(*time_steps, strict=True):
        gates = g("Add", g("MatMul", g("Mul", state[0], cont), recur), drive)
        state = _unit(g, gates, state[1], cont) if is_lstm else [g("Tanh", gates)]
        hidden.append(state[0])
    return [g("Concat", *hidden, axis=0), *state]


@exports(Recurrent)
def recurrent(g: GraphBuilder, use: ExportedLayer) -> list[Edge]:
    layer, (steps,), is_lstm = use.layer, fixed(use.shapes[0][:1]), isinstance(use.layer, LSTM)
    driven = g("Add", g("MatMul", g("Reshape", use.x, [0, 0, -1]), factor(use, 0)), use.params[1])
    if layer.has_static:
        driven = g("Add", driven, g("MatMul", g("Flatten", use.bottoms[2]), factor(use, 2)))
    if layer.exposed:
        state = use.bottoms[-layer.exposed :]
    else:
        advice = "starts each run from a state of zeros; expose_hidden makes the state an input and an output"
        warnings.warn(f'exported, layer "{layer.name}" {advice}', ModelWarning, stacklevel=2)
        state = [g.edge(np.zeros((1, 1, use.spec.recurrent_param.num_output), np.float32))] * 2
    recur = g.edge(factor(use, 2 + layer.has_static))
    y, *state = unrolled(g, steps, driven, use.bottoms[1], recur, state, is_lstm)
    if not is_lstm:
        y = g("Tanh", g("Add", g("MatMul", y, factor(use, -2)), use.params[-1]))
    return [y, *state[: layer.exposed]]
