"""The Lstm of CTPN and caffe_ocr, which is older than Caffe's LSTM."""

import dataclasses
from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, Parameter
from isobrew.frontends.caffe.layers.core.recurrent import LSTM
from isobrew.frontends.caffe.layers.core.recurrent_base import State, TimeStep
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.primitives import full, reshape
from isobrew.ir.scalar import maximum, minimum, to_float
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.shapes import count


@register("Lstm", fork=Fork.CTPN)
class Lstm(LSTM):
    """LSTM from a state of zeros, with the parameters W_x, W_h and b, and with the gates' gradients clipped.

    With a second bottom, the state carries over between passes, and is cleared before each step where that is 0.
    """

    bottom_count, top_count = (1, 2), (1, 1)
    exposed, has_static = 0, False

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.lstm_param
        require(settings.num_output, "num_output must be given and positive")
        self.width, self.carries = settings.num_output, len(bottoms) == 2
        gates, widths = 4 * self.width, (count(bottoms[0], 2), self.width)
        weights = [Parameter((gates, width), settings.weight_filler) for width in widths]
        return [*weights, Parameter((gates,), settings.bias_filler)]

    def step_backward(self, time_step: TimeStep, diffs: State) -> Sequence[Tensor]:
        dgates, dc = super().step_backward(time_step, diffs)
        if (limit := self.settings.clipping_threshold) > 0:
            dgates = primitives.map(lambda d: minimum(maximum(d, -limit), limit), dgates)
        return [dgates, dc]

    def _first_state(self, call: Call) -> State:
        if self.carries:
            return super()._first_state(call)
        return [full((1, call.bottoms[0].shape[1], self.width), 0.0)] * 2

    def _cont(self, call: Call) -> Tensor:
        steps = call.bottoms[0].shape[:2]
        require(len(steps) == 2, f"its input has shape {steps}, but must be (time, batch, ...)")
        if not self.carries:
            return full(steps, 1.0)
        given = call.bottoms[1]
        require(
            given.shape[:1] == steps[:1] and count(given.shape, 1) in (1, steps[1]),
            f"its second bottom has shape {given.shape}, but must have shape {steps[:1]} or {steps}",
        )
        given = reshape(given, (steps[0], count(given.shape, 1))).broadcast(steps)
        return primitives.map(lambda cont: to_float(~cont.equals(0)), given)

    def forward(self, call: Call) -> Sequence[Tensor]:
        input_weights, recurrent_weights, bias = call.params
        as_lstm = call.saved["as_lstm"] = dataclasses.replace(
            call,
            bottoms=[call.bottoms[0], self._cont(call)],
            params=[input_weights, bias, recurrent_weights],
            saved={},
            carry=call.carry if self.carries else {},
        )
        return super().forward(as_lstm)

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        dx, _, input_weights, bias, recurrent_weights = super().backward(call.saved["as_lstm"], *top_diffs)
        return [dx, *[None] * self.carries, input_weights, recurrent_weights, bias]
