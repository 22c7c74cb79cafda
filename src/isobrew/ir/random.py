"""Counter-based random numbers: Philox 4x32-10, keyed by the seed, counting by element, stream and draw.

A number depends on where it is used and not on what was drawn before, so any device, thread or worker can
produce any of them.
"""

import functools
import hashlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from . import primitives
from .evaluate import evaluate
from .functions import log, polynomial
from .scalar import Operand, Scalar, constant, load, multiply_high, sqrt, to_float
from .tensor import Tensor, Value
from .types import INT32, Array

Words = tuple[Scalar, Scalar, Scalar, Scalar]
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
KEY_SHAPE, KEY_TYPE = (4,), INT32
HOST_BLOCK = 2**14  # elements at a time, since `evaluate` keeps every round of each


def philox(counter: Sequence[Scalar], key: Sequence[Scalar]) -> Words:
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        a, b, c, d = (
            multiply_high(c, MULTIPLIERS[1]) ^ b ^ low,
            c * MULTIPLIERS[1],
            multiply_high(a, MULTIPLIERS[0]) ^ d ^ high,
            a * MULTIPLIERS[0],
        )
        low, high = low + KEY_STEPS[0], high + KEY_STEPS[1]
    return a, b, c, d


def stream_of(*names: str | int) -> int:
    """The number of the stream that belongs to, say, a layer's name and a purpose."""
    return int.from_bytes(hashlib.sha256("\0".join(map(str, names)).encode()).digest()[:4], "little", signed=True)


def new_key() -> Tensor:
    return Value(KEY_SHAPE, dtype=KEY_TYPE).whole()


def key_array(seed: int, draw: int) -> Array:
    """A 64-bit seed and the 64-bit number of a draw (a micro-batch), low words first."""
    return np.array([seed % 2**64, draw % 2**64], "<u8").view("<i4")


@functools.lru_cache(maxsize=16)  # every filler of a net asks for the same hundreds of nodes
def _words(position: Scalar, stream: Scalar, *key: Scalar) -> Words:
    return philox((position, stream, *key[2:]), key[:2])


def random(
    function: Callable[..., Operand], shape: Sequence[int], key: Tensor, stream: int, *tensors: Tensor
) -> Tensor:
    """Maps `function(words, *elements)`, with four random words for each element. `key` holds a `key_array`."""
    own = [primitives.positions(shape), primitives.integers((), (), stream), *(key.at(0, i) for i in range(4))]
    return primitives.map(lambda *args: function(_words(*args[: len(own)]), *args[len(own) :]), *own, *tensors)


def host_words(seed: int, stream: int, draw: int, count: int) -> Array:
    """The words that `random` gives its first `count` elements, as uint32 of shape (4, count)."""
    words, given = np.empty((4, count), np.int32), [0, stream, *key_array(seed, draw)]
    for first in range(0, count, HOST_BLOCK):
        given[0] = np.arange(first, min(first + HOST_BLOCK, count))
        words[:, first : first + HOST_BLOCK] = evaluate(_HOST_WORDS, lambda node: given[node.detail])
    return words.view(np.uint32)


_HOST_WORDS = _words(*(load(i, "int") for i in range(6)))


def uniform(words: Words) -> Scalar:
    """In [0, 1), in steps of 2^-24."""
    return to_float(words[0] >> 8) * 2.0**-24


@functools.lru_cache(maxsize=16)
def normal(words: Words) -> Scalar:
    """Box and Muller's method, with the angle kept in [-pi/2, pi/2] where a short series gives its sine."""
    radius = sqrt(-2 * log(to_float((words[0] >> 8) + 1) * 2.0**-24))
    angle = (to_float(words[1] >> 8) - constant(2.0**23)) * (math.pi * 2.0**-24)
    return radius * angle * polynomial(angle * angle, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])
