"""Elman, LSTM and GRU layers over whole sequences, as ONNX defines them.

Each gate's input is h R^T + (x W^T + bias). The second term is one product for all steps and directions.
"""

import abc
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from isobrew.ir import primitives
from isobrew.ir.primitives import add, concatenate, matmul, reshape
from isobrew.ir.scalar import Scalar, convert, maximum, minimum, select
from isobrew.ir.scan import scan
from isobrew.ir.tensor import Tensor, replaced
from isobrew.ir.types import BOOL

Activation = Callable[[Scalar], Scalar]


class Cell(abc.ABC):
    """One direction's step. The rows of `weights` (R) and the biases hold its gates one after another."""

    gates: ClassVar[int]

    def __init__(
        self, weights: Tensor, biases: Sequence[Tensor], activations: Sequence[Activation], clip: float | None
    ):
        """`biases` are those of W and of R, or none."""
        self.weights, self.biases, self.activations, self.clip = weights, biases, activations, clip
        self.width = weights.shape[1]

    @abc.abstractmethod
    def step(self, states: Sequence[Tensor], projected: Tensor) -> list[Tensor]:
        """The new states, h first, from x W^T + `input_bias`."""

    def input_bias(self) -> Tensor:
        return add(*self.biases)

    def activated(self, which: int, x: Scalar) -> Scalar:
        return self.activations[which](x if self.clip is None else minimum(maximum(x, -self.clip), self.clip))

    def each_gate(self, x: Tensor) -> list[Tensor]:
        return [x.part(x.ndim - 1, start, self.width) for start in range(0, x.shape[-1], self.width)]

    def recurrence(self, h: Tensor, first: int, count: int) -> Tensor:
        """h R^T for some of the gates."""
        return matmul(h, self.weights.part(0, first * self.width, count * self.width).transpose(1, 0))


class Elman(Cell):
    """h = f(its one gate)."""

    gates = 1

    def step(self, states: Sequence[Tensor], projected: Tensor) -> list[Tensor]:
        return [primitives.map(lambda x: self.activated(0, x), add(self.recurrence(states[0], 0, 1), projected))]


class Lstm(Cell):
    """c = f(forget) * c + f(input) * g(cell) and h = f(output) * h(c). The gates are input, output, forget, cell."""

    gates = 4
    peepholes: Tensor | None = None  # c's weights in the first three gates. The output gate sees the new c.
    couples_gates = False  # then 1 - f(input) replaces f(forget)

    def step(self, states: Sequence[Tensor], projected: Tensor) -> list[Tensor]:
        def update(old: Scalar, i: Scalar, o: Scalar, f: Scalar, g: Scalar, *peepholes: Scalar) -> list[Scalar]:
            def gate(number: int, x: Scalar, c: Scalar) -> Scalar:
                return self.activated(0, x + peepholes[number] * c if peepholes else x)

            i = gate(0, i, old)
            c = (1 - i if self.couples_gates else gate(2, f, old)) * old + i * self.activated(1, g)
            return [gate(1, o, c) * self.activations[2](c), c]

        gates = self.each_gate(add(self.recurrence(states[0], 0, 4), projected))
        return primitives.map_many(
            update, states[1], *gates, *(self.each_gate(self.peepholes) if self.peepholes else ())
        )


class Gru(Cell):
    """h = (1 - f(update)) * g(new) + f(update) * h. The gates are update, reset, new; the last sees f(reset) * h."""

    gates = 3
    resets_product = False  # then it sees f(reset) * (h R^T + R's bias)

    def input_bias(self) -> Tensor:
        both, width = super().input_bias(), self.width
        if not self.resets_product:
            return both
        return concatenate([both.part(0, 0, 2 * width), self.biases[0].part(0, 2 * width, width)], 0)

    def step(self, states: Sequence[Tensor], projected: Tensor) -> list[Tensor]:
        def reset(x: Scalar, from_h: Scalar, from_x: Scalar) -> Scalar:
            return self.activated(0, from_h + from_x) * x

        def update(old: Scalar, z_from_h: Scalar, z_from_x: Scalar, from_h: Scalar, from_x: Scalar) -> Scalar:
            z = self.activated(0, z_from_h + z_from_x)
            return (1 - z) * self.activated(1, from_h + from_x) + z * old

        (h,), (xz, xr, xn) = states, self.each_gate(projected)
        if self.resets_product:
            hz, hr, hn = self.each_gate(self.recurrence(h, 0, 3))
            hn = primitives.map(reset, add(hn, *(self.each_gate(bias)[2] for bias in self.biases[1:])), hr, xr)
        else:
            hz, hr = self.each_gate(self.recurrence(h, 0, 2))
            hn = self.recurrence(primitives.map(reset, h, hr, xr), 2, 1)
        return [primitives.map(update, h, hz, xz, hn, xn)]


class Direction(NamedTuple):
    cell: Cell
    initial: Sequence[Tensor]  # each state, as (batch, width)
    is_reverse: bool

    def in_order(self, x: Tensor) -> Tensor:
        """From the order of time to that of this direction's steps, or back."""
        steps = [(0, -1), *((axis, 1) for axis in range(1, x.ndim))]
        return x.view(x.shape, steps, [x.shape[0] - 1]) if self.is_reverse else x


def recur(x: Tensor, weights: Tensor, directions: Sequence[Direction], lengths: Tensor | None) -> list[Tensor]:
    """h at every step, as (time, direction, batch, width), and then each last state, as (direction, batch, width).

    x is (time, batch, inputs), and `weights` (W) is (direction, gates * width, inputs). Beyond a sample's length, its
    states stand still and its h reads as 0. A sample of no steps has last states of 0.
    """
    (time, batch, inputs), (count, rows, _), each = x.shape, weights.shape, len(directions[0].initial)
    shape = (time, count, batch, directions[0].cell.width)
    if time == 0 or batch == 0:
        return [primitives.full(shape, 0, x.dtype), *(primitives.full(shape[1:], 0, x.dtype) for _ in range(each))]
    projected = matmul(x, reshape(weights, (count * rows, inputs)).transpose(1, 0))
    if directions[0].cell.biases:
        projected = add(projected, concatenate([direction.cell.input_bias() for direction in directions], 0))
    sequences = [direction.in_order(projected.part(2, k * rows, rows)) for k, direction in enumerate(directions)]
    if lengths:
        ends, times = lengths.broadcast((time, batch, 1), 1), primitives.coordinate((time, batch, 1), 0)
        is_inside = primitives.map(lambda t, end: convert(t, end.kind) < end, times, ends, dtype=BOOL)
        sequences += [direction.in_order(is_inside) for direction in directions]

    def step(states: Sequence[Tensor], elements: Sequence[Tensor]) -> list[Tensor]:
        after = []
        for k, direction in enumerate(directions):
            old = states[k * each : (k + 1) * each]
            new = direction.cell.step(old, elements[k])
            after += [_chosen(elements[count + k], *pair) for pair in zip(new, old, strict=True)] if lengths else new
        return after

    histories = scan(step, [state for direction in directions for state in direction.initial], sequences)
    y = _stacked([direction.in_order(h) for direction, h in zip(directions, histories[::each], strict=True)], 1)
    last = [_stacked([history.at(0, time - 1) for history in histories[k::each]], 0) for k in range(each)]
    if lengths:
        y = _chosen(is_inside.arranged(shape, [0, None, 1, None]), y)
        last = [_chosen(is_inside.at(0, 0), state) for state in last]
    return [y, *last]


def _chosen(condition: Tensor, x: Tensor, *otherwise: Tensor) -> Tensor:
    return primitives.map(lambda holds, a, b=0.0: select(holds, a, b), condition, x, *otherwise)


def _stacked(pieces: Sequence[Tensor], axis: int) -> Tensor:
    shape = pieces[0].shape
    return concatenate([reshape(piece, replaced(shape, axis, 1, shape[axis])) for piece in pieces], axis)
