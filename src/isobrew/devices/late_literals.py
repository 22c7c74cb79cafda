"""Keeps the literals that follow from symbolic sizes up to date on a device."""

from collections.abc import Container, Hashable, Mapping
from typing import Protocol

import numpy as np

from isobrew.errors import explaining_memory
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.nodes import LateLiteral
from isobrew.ir.size_trace import SizeTrace
from isobrew.ir.types import Array
from isobrew.plan.program import LateBuffer

from .memory import Buffer


class Memory(Protocol):
    def allocate(self, nbytes: int) -> Buffer: ...

    def write(self, buffer: Buffer, array: Array) -> None: ...


class LateLiterals:
    def __init__(self, device: Memory, sizes: SizeTrace, nodes: Mapping[LateBuffer, LateLiteral]) -> None:
        self._device = device
        self._recipes = [
            (key, node.function, node.targets[0].dtype, sizes.track([*node.sizes, node.targets[0].size]))
            for key, node in nodes.items()
        ]
        self._buffers: dict[Hashable, Buffer] = {}
        self._written_for: dict[LateBuffer, list[int]] = {}

    def refresh(self, inputs: Container[Buffer]) -> Mapping[Hashable, Buffer]:
        """The buffers for the sizes that were last evaluated. None of the program's `inputs` is written over."""
        if self._recipes:
            with default_float_mode(), explaining_memory():
                self._write(inputs)
        return self._buffers

    def _write(self, inputs: Container[Buffer]) -> None:
        arrays: dict[Hashable, Array] = {}  # a net often has the same literal in many layers
        for key, function, dtype, tracked in self._recipes:
            if self._written_for.get(key) == (numbers := tracked.tolist()):
                continue
            self._written_for.pop(key, None)  # in case of Ctrl-C
            if (recipe := (function, dtype, *numbers)) not in arrays:
                arrays[recipe] = np.ascontiguousarray(function(*numbers[:-1]), dtype).reshape(numbers[-1])
            array, buffer = arrays[recipe], self._buffers.get(key)
            if buffer is None or buffer.nbytes < array.nbytes or buffer in inputs:
                self._buffers[key] = buffer = self._device.allocate(array.nbytes + array.nbytes // 4)
            self._device.write(buffer, array)
            self._written_for[key] = numbers
