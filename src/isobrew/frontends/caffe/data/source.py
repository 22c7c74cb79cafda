"""What a source is, and the order in which it gives its records."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.random import host_words
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.locks import ProcessLock


class Batch(NamedTuple):
    arrays: Sequence[Array]
    describe: Callable[[int], str]  # names the record behind a row


class Source(Protocol):
    def shapes(self) -> Sequence[Shape]:
        """The shapes of the first batch's arrays, found without reading all of it."""

    def batch(self, index: int) -> Batch:
        """Called for any index, in any order, and from several threads at once."""


@dataclass(frozen=True)
class RandomStream:
    """A source's random numbers. Each purpose has its own stream, and each batch or epoch its own draw."""

    seed: int
    stream: Callable[..., int]

    def words(self, purpose: str, draw: int, count: int) -> Array:
        return host_words(self.seed, self.stream(purpose), draw, count)

    def permutation(self, purpose: str, draw: int, count: int) -> Array:
        if count == 1:
            return np.zeros(1, np.intp)
        high, low = self.words(purpose, draw, count)[:2].astype(np.uint64)
        return np.argsort(high << np.uint64(32) | low, kind="stable")

    def permutations(self, purpose: str) -> Callable[[int, int], Array]:
        """`permutation(draw, count)`, remembering the few that batches in flight may share."""
        return functools.lru_cache(maxsize=3)(functools.partial(self.permutation, purpose))

    def skip(self, rand_skip: int) -> int:
        """How many records to pass over at the start."""
        return int(below(self.words("skip", 0, 1)[0], rand_skip)[0]) if rand_skip else 0


class Order:
    """Which records each batch takes, by a layer's `batch_size`, `rand_skip` and `shuffle`."""

    def __init__(self, settings: Message, stream: RandomStream) -> None:
        self._batch_size: int = settings.batch_size
        self._shuffles, self._skip = settings.shuffle, stream.skip(settings.rand_skip)
        self._permutation, self._lock = stream.permutations("order"), ProcessLock()

    def start(self, index: int) -> int:
        """How many records come before the batch of that index."""
        return self._skip + index * self._batch_size

    def entries(self, index: int, count: int, length: int) -> list[int]:
        """The first `count` of that batch, as positions among `length` records."""
        entries: list[int] = []
        for epoch, first, stop in spans(self.start(index), count, length):
            if self._shuffles:  # under a lock, or each reading thread would sort a new epoch for itself
                entries += self._lock.run(self._permutation, epoch, length)[first:stop].tolist()
            else:
                entries += range(first, stop)
        return entries


def below(words: Array, limits: Array | int) -> Array:
    """floor(word * limit / 2^32): a whole number in [0, limit) from each random word."""
    return (words.astype(np.uint64) * np.asarray(limits, np.uint64) >> np.uint64(32)).astype(np.intp)


def spans(start: int, count: int, length: int) -> Iterator[tuple[int, int, int]]:
    """Cuts `count` positions of an endless repetition of `length` records into (epoch, first, stop)."""
    while count:
        epoch, first = divmod(start, length)
        taken = min(count, length - first)
        yield epoch, first, first + taken
        start, count = start + taken, count - taken
