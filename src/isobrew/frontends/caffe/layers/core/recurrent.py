"""Recurrent layers: RNN, LSTM and LSTMUnit."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.functions import tanh
from isobrew.ir.primitives import reshape
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.matrices import Dense
from isobrew.nn.recurrent import lstm_cell, lstm_cell_gradients, tanh_gradient

from .recurrent_base import Recurrent, State, TimeStep


@register("RNN")
class RNN(Recurrent):
    """h[t] = tanh(W_x x[t] + b + W_static static + W_h (cont[t] h[t - 1])), and y[t] = tanh(W_y h[t] + b_y).

    h carries over to the next batch. With `expose_hidden` it is a bottom and a top instead, and both pass
    gradients, which Caffe drops. The number of steps may change from batch to batch.
    """

    state_names, gates_per_output = ("h",), 1

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        parameters = super().setup(*bottoms)
        return [*parameters, parameters[-1], parameters[1]]  # W_y and b_y are shaped and filled like W_h and b

    def step(self, gates: Tensor, before: State, cont: Tensor) -> State:
        return [primitives.map(tanh, gates)]

    def step_backward(self, time_step: TimeStep, diffs: State) -> Sequence[Tensor]:
        return [tanh_gradient(time_step.after[0], diffs[0])]

    def forward(self, call: Call) -> Sequence[Tensor]:
        call.saved["h"], *last = super().forward(call)
        return [primitives.map(tanh, Dense(*call.params[-2:])(call.saved["h"])), *last]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        output, dy = Dense(*call.params[-2:]), tanh_gradient(call.tops[0], top_diffs[0])
        inner = super().backward(call, output.input_gradient(dy), *top_diffs[1:])
        return [*inner, *output.parameter_gradients(call.saved["h"], dy)]


@register("LSTM")
class LSTM(Recurrent):
    """y[t] = h[t], from an LSTMUnit with gates W_x x[t] + b + W_static static + W_h (cont[t] h[t - 1]).

    h and c carry over to the next batch. With `expose_hidden` they are bottoms and tops instead, and all pass
    gradients, which Caffe drops. The number of steps may change from batch to batch.
    """

    state_names, gates_per_output = ("h", "c"), 4

    def step(self, gates: Tensor, before: State, cont: Tensor) -> State:
        return lstm_cell(gates, before[1], cont)

    def step_backward(self, time_step: TimeStep, diffs: State) -> Sequence[Tensor]:
        return lstm_cell_gradients(time_step.gates, time_step.before[1], time_step.cont, time_step.after[1], *diffs)


@register("LSTMUnit")
class LSTMUnit(DeviceLayer):
    """c = cont sigmoid(f) c_before + sigmoid(i) tanh(g), and h = sigmoid(o) tanh(c).

    The bottoms are c_before (1, N, D), the gates i, f, o and g side by side (1, N, 4D), and cont (1, N).
    The gradient is exact for any cont; Caffe's is only for 0 and 1.
    """

    bottom_count, top_count, works_in_place = (3, 3), (2, 2), False

    def forward(self, call: Call) -> Sequence[Tensor]:
        c_before, gates, cont = call.bottoms
        shape = c_before.shape
        require(
            len(shape) == 3 and shape[0] == 1 and gates.shape == (*shape[:2], 4 * shape[2]) and cont.shape == shape[:2],
            f"its bottoms have shapes {shape}, {gates.shape} and {cont.shape}, not (1, N, D), (1, N, 4D) and (1, N)",
        )
        call.saved["operands"] = gates, c_before, reshape(cont, (*cont.shape, 1))
        return lstm_cell(*call.saved["operands"])[::-1]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (gates, c_before, cont), (dc, dh) = call.saved["operands"], top_diffs
        return lstm_cell_gradients(gates, c_before, cont, call.tops[0], dh, dc)[::-1]
