"""What RNN and LSTM share: the inputs' part of each step, the unrolling over time, and the state between batches."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.ir import primitives
from isobrew.ir.primitives import add, concatenate, reshape
from isobrew.ir.reduction import total
from isobrew.ir.tensor import Shape, Tensor
from isobrew.limits import MAX_UNROLLED, within
from isobrew.nn.matrices import Dense
from isobrew.nn.recurrent import carried_over
from isobrew.nn.shapes import count

State = Sequence[Tensor]  # h first; each is (1, N, num_output)


class TimeStep(NamedTuple):
    """One step in time, as the backward pass needs it."""

    cont: Tensor  # (1, N, 1)
    before: State
    kept: Tensor  # cont * h
    gates: Tensor
    after: State


def _times(x: Tensor, cont: Tensor) -> Tensor:
    return primitives.map(lambda a, c: carried_over(a, c) * c, x, cont)


class Recurrent(DeviceLayer):
    """gates[t] = W_x x[t] + b + W_static static + W_h (cont[t] h[t - 1]), and a state that follows from them.

    The bottoms are x (T, N, ...), cont (T, N), perhaps static (N, ...), and with `expose_hidden` the first state.
    """

    bottom_count, top_count, works_in_place = (2, 5), (1, 3), False
    state_names: ClassVar[tuple[str, ...]]
    gates_per_output: ClassVar[int]

    def step(self, gates: Tensor, before: State, cont: Tensor) -> State:
        raise NotImplementedError

    def step_backward(self, time_step: TimeStep, diffs: State) -> Sequence[Tensor]:
        """Given the gradients of the new state: those of the gates, then of the old state without its h."""
        raise NotImplementedError

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.recurrent_param
        require(settings.num_output, "num_output must be given and positive")
        self.width: int = settings.num_output
        exposed = self.exposed = len(self.state_names) if settings.expose_hidden else 0
        because = f"with expose_hidden: {str(settings.expose_hidden).lower()} it takes"
        require(len(bottoms) - exposed in (2, 3), f"{because} {2 + exposed} bottoms, or one more for a static input")
        require(len(self.spec.top) == 1 + exposed, f"{because} {1 + exposed} top(s)")
        self.has_static = len(bottoms) - exposed == 3
        gates = self.gates_per_output * settings.num_output
        widths = [count(bottoms[0], 2), *([count(bottoms[2], 1)] if self.has_static else []), settings.num_output]
        first, *others = (Parameter((gates, width), settings.weight_filler) for width in widths)
        return [first, Parameter((gates,), settings.bias_filler), *others]

    def _inputs(self, call: Call) -> list[tuple[Dense, Tensor]]:
        """x as (T, N, inputs), then any static input as (1, N, inputs), each with its weights."""
        x, cont = call.bottoms[:2]
        require(x.ndim >= 2 and x.shape[0], f"its input has shape {x.shape}, but must be (time, batch, ...)")
        within(x.shape[0], MAX_UNROLLED, "the number of time steps")
        require(cont.shape == x.shape[:2], f"cont has shape {cont.shape}, but must have shape {x.shape[:2]}")
        inputs = [(Dense(*call.params[:2]), reshape(x, (*x.shape[:2], count(x.shape, 2))))]
        if self.has_static:
            static = call.bottoms[2]
            require(static.shape[:1] == x.shape[1:2], f"static input {static.shape} is not a batch of {x.shape[1]}")
            inputs.append((Dense(call.params[2]), reshape(static, (1, x.shape[1], count(static.shape, 1)))))
        for dense, rows in inputs:
            width = dense.weights.shape[1]
            require(rows.shape[2] == width, f"its weights take {width} inputs, but are given {rows.shape[2]}")
        return inputs

    def _first_state(self, call: Call) -> State:
        shape = (1, call.bottoms[0].shape[1], self.width)
        if not self.exposed:
            return [call.carried(name, shape) for name in self.state_names]
        state = call.bottoms[-self.exposed :]
        for part in state:
            require(part.shape == shape, f"a first state has shape {part.shape}, but must have shape {shape}")
        return state

    def forward(self, call: Call) -> Sequence[Tensor]:
        inputs, recur = self._inputs(call), Dense(call.params[2 + self.has_static])
        driven, state = add(*(dense(rows) for dense, rows in inputs)), self._first_state(call)
        conts, time_steps = reshape(call.bottoms[1], (*driven.shape[:2], 1)), []
        for t in range(driven.shape[0]):
            cont = conts.part(0, t, 1)
            kept = _times(state[0], cont)
            gates = add(recur(kept), driven.part(0, t, 1))
            time_steps.append(TimeStep(cont, state, kept, gates, self.step(gates, state, cont)))
            state = time_steps[-1].after
        call.saved.update(inputs=inputs, recur=recur, time_steps=time_steps)
        if not self.exposed:
            call.carry.update(zip(self.state_names, state, strict=True))
        return [concatenate([time_step.after[0] for time_step in time_steps], 0), *state[: self.exposed]]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        inputs, recur, time_steps = (call.saved[name] for name in ("inputs", "recur", "time_steps"))
        dy, *diffs = top_diffs
        diffs, steps = diffs or [primitives.full(part.shape, 0.0) for part in time_steps[-1].after], []
        for t, time_step in reversed(list(enumerate(time_steps))):
            dgates, *rest = self.step_backward(time_step, [add(dy.part(0, t, 1), diffs[0]), *diffs[1:]])
            diffs = [_times(recur.input_gradient(dgates), time_step.cont), *rest]
            steps.append(dgates)
        dgates = concatenate(steps[::-1], 0)
        for_inputs, for_params = [], []
        for (dense, rows), bottom, drows in zip(inputs, call.bottoms[::2], (dgates, total(dgates, [0])), strict=False):
            for_inputs.append(reshape(dense.input_gradient(drows), bottom.shape))
            for_params += dense.parameter_gradients(rows, drows)
        for_params += recur.parameter_gradients(concatenate([time_step.kept for time_step in time_steps], 0), dgates)
        return [for_inputs[0], None, *for_inputs[1:], *diffs[: self.exposed], *for_params]

    def flops(self, inputs: Sequence[Shape], parameters: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return 2 * count(inputs[0], 0, 2) * sum(count(shape) for shape in parameters if len(shape) == 2)
