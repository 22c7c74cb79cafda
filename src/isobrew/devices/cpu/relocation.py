"""Keeps the addresses among kernels' arguments up to date as their buffers move."""

from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from isobrew.devices.late_binding import Evaluator
from isobrew.devices.movable import MovableBuffer
from isobrew.ir.size_trace import Phase
from isobrew.ir.types import Array
from isobrew.locks import cached_property


class Address(int):
    """One within a movable buffer. The difference of two is a plain int, which no move changes."""

    buffer: MovableBuffer
    offset: int

    def __new__(cls, value: int, buffer: MovableBuffer) -> "Address":
        made = super().__new__(cls, value)
        made.buffer, made.offset = buffer, value - buffer.address
        return made


class Relocations:
    """For arguments that were worked out once."""

    def __init__(self, arguments: "array[int]") -> None:
        self._arguments = arguments
        self._buffers: dict[MovableBuffer, int] = {}
        self._entries: list[tuple[int, int, int]] = []  # a word's position, its buffer's number and its offset
        self._seen: list[int] = []

    def extend(self, words: Iterable[int]) -> None:
        for word in words:
            if isinstance(word, Address):
                number = self._buffers.setdefault(word.buffer, len(self._buffers))
                self._entries.append((len(self._arguments), number, word.offset))
            self._arguments.append(word)

    @cached_property
    def _arrays(self) -> tuple[Array, ...]:
        return np.frombuffer(self._arguments, np.int64), *np.array(self._entries, np.int64).T.copy()

    def __call__(self) -> None:
        addresses = [buffer.address for buffer in self._buffers]
        if addresses != self._seen:
            self._seen = []  # in case of Ctrl-C
            words, positions, numbers, offsets = self._arrays
            words[positions] = np.array(addresses, np.int64)[numbers] + offsets
            self._seen = addresses


class LateRelocations:
    """For arguments that a size program writes. It keeps no other buffer alive than the movable ones."""

    def __init__(self, sizes: Evaluator, registers: Array, buffers: Sequence[Any]) -> None:
        self._sizes, self._registers = sizes, registers
        self._places = [buffer if isinstance(buffer, MovableBuffer) else buffer.address for buffer in buffers]
        self._seen: list[int] | None = None

    def __call__(self) -> None:
        addresses = [place if isinstance(place, int) else place.address for place in self._places]
        if addresses != self._seen:
            self._seen = None  # in case of Ctrl-C
            holds = self._sizes.evaluate(Phase.ADDRESSES, self._registers, addresses)
            assert holds
            self._seen = addresses
