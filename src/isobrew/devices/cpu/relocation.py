"""Keeps the addresses among kernels' arguments up to date as their buffers move."""

from array import array
from collections.abc import Iterable, Sequence
from typing import Any

from isobrew.devices.late_binding import Evaluator
from isobrew.devices.movable import MovableBuffer
from isobrew.ir.size_trace import Phase
from isobrew.ir.types import Array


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
        self._entries: dict[MovableBuffer, list[tuple[int, int]]] = {}  # each word's position and offset
        self._seen: dict[MovableBuffer, int] = {}

    def extend(self, words: Iterable[int]) -> None:
        for word in words:
            if isinstance(word, Address):
                self._entries.setdefault(word.buffer, []).append((len(self._arguments), word.offset))
                self._seen[word.buffer] = 0
            self._arguments.append(word)

    def __call__(self) -> None:
        for buffer, seen in self._seen.items():
            if (address := buffer.address) != seen:
                self._seen[buffer] = 0  # in case of Ctrl-C
                for position, offset in self._entries[buffer]:
                    self._arguments[position] = address + offset
                self._seen[buffer] = address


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
