"""Philox for a run of pictures, compiled: in NumPy a batch's trials take longer than all its other Python."""

import functools
import struct
from collections.abc import Callable

import numpy as np

from isobrew.devices.cpu.expressions import emit
from isobrew.ir.random import philox
from isobrew.ir.scalar import load, to_float
from isobrew.ir.types import Array

from .kernels import FLOATS, LANES, Kernel, address, padded


def uniform(seed: int, stream: int, first: int, pictures: int, count: int) -> Array:
    """Float32 in [0, 1) of shape (4, pictures, count): the top 24 bits of `host_words`, a draw for each position."""
    draws = np.empty((4, pictures, padded(count)), np.float32)
    kernel()(struct.pack("Qq3Q", seed % 2**64, stream, first % 2**64, *draws.shape[1:]), address(draws))
    return draws[:, :, :count]


@functools.cache
def kernel() -> Callable[..., None]:
    f = Kernel("seed stream first pictures pitch", "draws")
    words = philox([load(i, "int") for i in range(4)], [load(i, "int") for i in (4, 5)])

    def halves(number: str | int) -> list[str]:
        return [f.splat_index(number), f.splat_index(f.integer("lshr", number, 32))]

    with f.loop(0, "%pictures") as picture, f.loop(0, "%pitch", LANES) as x:
        given = [f.each("add", f.lane_numbers, f.splat_index(x)), f.splat_index("%stream")]
        given += halves(f.add("%first", picture)) + halves("%seed")
        fractions = emit(f, tuple(to_float(word >> 8) * 2.0**-24 for word in words), lambda node: given[node.detail])
        for k, fraction in enumerate(fractions):
            row = f.add(f.multiply("%pictures", k), picture)
            f.store(FLOATS, fraction, f.at("%draws", f.add(f.multiply(row, "%pitch"), x)))
    return f.compiled()
