"""Inputs made from a hash by integer and exact operations, so that they are the same everywhere.

A draw is a function from a label to an array. Changing one changes the pins of every case that uses it.
"""

import hashlib
import math

import numpy as np

ROUNDS = 32  # a result of one number, such as a loss, survives most changes of rounding in any one round
SPECIALS = np.array(
    [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -3e-39, 1.1754944e-38, 3.4e38, 1, -1, 0.5, -1.5, 2.5, 6, 88.5, -100],
    np.float32,
)


def words(label, shape):
    return np.frombuffer(hashlib.shake_128(label.encode()).digest(4 * math.prod(shape)), "<u4").reshape(shape)


def floats(label, shape, low=-4, high=2):
    """Either sign, all 24 bits in use, and a size from 2^low up to 2^high, so that nearly every operation rounds."""
    exponents = words(f"{label} exponent", shape).astype(np.int64) % (high - low) + (127 + low)
    bits = words(label, shape).astype(np.int64) & 0x807FFFFF | exponents << 23
    return np.array(bits, np.uint32).view(np.float32)


def signed(*shape, low=-4, high=2):
    return lambda label: floats(label, shape, low, high)


def positive(*shape, low=-4, high=2):
    return lambda label: np.abs(floats(label, shape, low, high))


def whole(count, *shape, start=0, dtype=np.float32):
    """Whole numbers from `start` on: labels, indices, and values with ties."""
    return lambda label: np.array(words(label, shape).astype(np.int64) % count + start).astype(dtype)


def sweep(label):
    """For a function of one number: ordinary sizes, wide ones, any at all, and the special values."""
    spans = (-4, 2), (-2, 0), (-12, 8), (-127, 128)
    parts = np.concatenate([floats(f"{label} {span}", (64,), *span) for span in spans])
    return np.concatenate([parts, SPECIALS, -SPECIALS]).reshape(2, 5, 29)


def drawn(source, label, turn=0):
    """A source is a draw, an array or a shape. A shape's last two rounds have special values among the others."""
    label = f"{label} {turn}"
    if not isinstance(source, tuple):
        return source(label) if callable(source) else source
    if turn < ROUNDS - 2:
        return floats(label, source)
    picks = words(f"{label} special", source) % (len(SPECIALS) * (4 if turn % 2 else 40))
    return np.where(picks < len(SPECIALS), SPECIALS[picks % len(SPECIALS)], floats(label, source))
