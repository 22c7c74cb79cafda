"""The random numbers of a run of records. Each follows from the seed, the layer and the record's position alone."""

import numpy as np

from isobrew.frontends.caffe.data.source import RandomStream
from isobrew.ir.evaluate import evaluate
from isobrew.ir.random import key_array, philox
from isobrew.ir.scalar import load
from isobrew.ir.types import Array

_WORDS = philox([load(i, "int") for i in range(4)], [load(i, "int") for i in (4, 5)])


def uniform(stream: RandomStream, purpose: str, first: int, records: int, count: int) -> Array:
    """Float32 in [0, 1) of shape (4, records, count): `stream.words(purpose, position, count)`, for each position."""
    positions = np.arange(first, first + records, dtype="<u8").view("<i4").reshape(records, 2, 1)
    given = [np.arange(count), stream.stream(purpose), positions[:, 0], positions[:, 1], *key_array(stream.seed, 0)]
    words = np.stack(evaluate(_WORDS, lambda node: given[node.detail])).view(np.uint32)
    return np.asarray((words >> 8).astype(np.float32) * np.float32(2.0**-24))


def between(draws: Array, low: Array | float, high: Array | float) -> Array:
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    return np.asarray(low + draws * (high - low))


def one_of(draws: Array, choices: Array | int) -> Array:
    """A whole number in [0, choices). The product is exact in float64."""
    return np.asarray(draws.astype(np.float64) * choices, np.intp)
