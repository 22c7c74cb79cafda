"""A call like the last one. Of its guards only the inputs' shapes and the parameters need looking at."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from isobrew.devices.base import HostDevice
from isobrew.devices.movable import LARGE, InputBuffer, MovableBuffer, OutputBuffer
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array, DType
from isobrew.plan.program import Placed

from .ports import Ports, Variables
from .variable import Variable
from .variant import Variant


class RepeatedCall:
    """It bypasses the variables, so it must be dropped before they are used again."""

    def __init__(self, variant: Variant, inputs: Sequence[Placed], outputs: Variables) -> None:
        """Straight after the variant has run through `Ports`."""
        device = variant.device
        assert isinstance(device, HostDevice)
        self._run_again = variant.run_again
        self._renewed = [(buffer, nbytes) for buffer, nbytes in variant.destinations() if nbytes >= LARGE]
        self._moving: list[MovableBuffer] = [buffer for buffer, _ in self._renewed]
        self._inputs: list[tuple[int, Shape, DType, Array, InputBuffer | None]] = []
        for position, placed in enumerate(inputs):
            assert isinstance(placed.buffer, InputBuffer)
            home = device.array(placed)
            borrower = placed.buffer if home.nbytes >= LARGE else None
            self._inputs.append((position, placed.shape, placed.dtype, home, borrower))
            self._moving += [borrower] if borrower else []
        self._outputs = [(name, self._taker(device, y)) for name, y in outputs.items()]

    @classmethod
    def of(cls, variant: Variant, ports: Ports, inputs: Variables, outputs: Variables) -> "RepeatedCall | None":
        """None unless the outputs follow from the inputs and the parameters alone."""
        if not variant.is_function_of(inputs.values(), outputs.values()):
            return None
        is_whole = all((placed := y.storage.placed) and math.prod(placed.shape) == y.count for y in outputs.values())
        return cls(variant, ports.input_places(), outputs) if is_whole else None

    def _taker(self, device: HostDevice, output: Variable) -> Callable[[], Array]:
        placed = output.storage.placed
        assert placed
        if placed.buffer not in self._moving and placed.shape == output.shape:
            return device.array(placed).copy
        is_own = placed.buffer in self._moving and placed.buffer is output.storage.destination
        may_hand_over = is_own and placed.shape == output.shape and placed.is_row_major
        return functools.partial(_take, device, placed, output.shape, may_hand_over)

    def __call__(self, arrays: Sequence[Any]) -> dict[str, Array] | None:
        """None if the inputs are not just like the last, a parameter has changed, or a check of the data fails."""
        # Plain loops, since each call of a function is a few percent of a small model's time.
        try:
            for position, shape, dtype, home, buffer in self._inputs:
                array = arrays[position]
                if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                    return None
                if buffer is None:
                    home[...] = array
                elif not buffer.borrow(array):
                    buffer.go_home()
                    home[...] = array
            for destination, nbytes in self._renewed:
                destination.renew(nbytes)
            if not self._run_again():
                return None
            outputs = {}
            for name, take in self._outputs:
                outputs[name] = take()
            return outputs
        finally:
            for moved in self._moving:
                moved.go_home()


def _take(device: HostDevice, placed: Placed, shape: Shape, may_hand_over: bool) -> Array:
    if may_hand_over:
        assert isinstance(placed.buffer, OutputBuffer)
        if (taken := placed.buffer.hand_over(shape, placed.dtype)) is not None:
            return taken
    return device.download(placed).reshape(shape)
