"""Recurrent layers: RNN, LSTM and LSTMUnit."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter, register
from isobrew.ir import primitives
from isobrew.ir.functions import sigmoid, tanh
from isobrew.ir.primitives import concatenate, reshape
from isobrew.ir.scalar import Scalar, select
from isobrew.ir.tensor import Shape, Tensor

from .recurrent_base import Dense, Moment, Recurrent, State


def _through_tanh(y: Tensor, dy: Tensor) -> Tensor:
    return primitives.map(lambda a, d: d * (1 - a * a), y, dy)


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

    def advance(self, gates: Tensor, before: State, cont: Tensor) -> State:
        return [primitives.map(tanh, gates)]

    def retreat(self, moment: Moment, diffs: State) -> Sequence[Tensor]:
        return [_through_tanh(moment.after[0], diffs[0])]

    def forward(self, call: Call) -> Sequence[Tensor]:
        call.saved["h"], *last = super().forward(call)
        return [primitives.map(tanh, Dense(*call.params[-2:])(call.saved["h"])), *last]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        output, dy = Dense(*call.params[-2:]), _through_tanh(call.tops[0], top_diffs[0])
        inner = super().backward(call, output.input_gradient(dy), *top_diffs[1:])
        return [*inner, *output.parameter_gradients(call.saved["h"], dy)]


def _quarters(gates: Tensor) -> list[Tensor]:
    width = gates.shape[2] // 4
    return [gates.part(2, k * width, width) for k in range(4)]


def _kept(forget: Scalar, cont: Scalar) -> Scalar:
    return select(cont.equals(0), 0.0, cont * sigmoid(forget))


def _unit(gates: Tensor, c_before: Tensor, cont: Tensor) -> list[Tensor]:
    """h and c."""

    def step(i: Scalar, f: Scalar, o: Scalar, g: Scalar, old: Scalar, goes_on: Scalar) -> list[Scalar]:
        c = _kept(f, goes_on) * old + sigmoid(i) * tanh(g)
        return [sigmoid(o) * tanh(c), c]

    return primitives.map_many(step, *_quarters(gates), c_before, cont)


def _unit_gradients(gates: Tensor, c_before: Tensor, cont: Tensor, c: Tensor, dh: Tensor, dc: Tensor) -> list[Tensor]:
    """Those of the gates and of the old c."""

    def step(*elements: Scalar) -> list[Scalar]:
        i, f, o, g, old, goes_on, new, from_h, from_c = elements
        i, kept, o, g, shown = sigmoid(i), _kept(f, goes_on), sigmoid(o), tanh(g), tanh(new)
        d = from_c + from_h * o * (1 - shown * shown)
        di, df = d * g * i * (1 - i), d * old * kept * (1 - sigmoid(f))
        return [di, df, from_h * shown * o * (1 - o), d * i * (1 - g * g), d * kept]

    *dgates, dc_before = primitives.map_many(step, *_quarters(gates), c_before, cont, c, dh, dc)
    return [concatenate(dgates, 2), dc_before]


@register("LSTM")
class LSTM(Recurrent):
    """y[t] = h[t], from an LSTMUnit with gates W_x x[t] + b + W_static static + W_h (cont[t] h[t - 1]).

    h and c carry over to the next batch. With `expose_hidden` they are bottoms and tops instead, and all pass
    gradients, which Caffe drops. The number of steps may change from batch to batch.
    """

    state_names, gates_per_output = ("h", "c"), 4

    def advance(self, gates: Tensor, before: State, cont: Tensor) -> State:
        return _unit(gates, before[1], cont)

    def retreat(self, moment: Moment, diffs: State) -> Sequence[Tensor]:
        return _unit_gradients(moment.gates, moment.before[1], moment.cont, moment.after[1], *diffs)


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
        return _unit(*call.saved["operands"])[::-1]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (gates, c_before, cont), (dc, dh) = call.saved["operands"], top_diffs
        return _unit_gradients(gates, c_before, cont, call.tops[0], dh, dc)[::-1]
