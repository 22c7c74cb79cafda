"""Small programs that between them take every path through a GPU's kernel for contractions over blocks."""

from typing import NamedTuple
from unittest import mock

import numpy as np
from support import awkward

from isobrew.devices.gpu import block_tiles
from isobrew.ir import primitives, scalar
from isobrew.ir.arithmetic import BLOCK16
from isobrew.nn import convolution
from isobrew.nn.sliding import Sliding

SQUARE, POINTWISE = Sliding((3, 3), (1, 1), (1, 1), (1, 1)), Sliding((1, 1), (1, 1), (0, 0), (1, 1))


class Chain(NamedTuple):
    """A padded convolution with a residual, whose result is kept and is rounded for two more."""

    channels: int
    filters: int

    def arrays(self):
        rng, (channels, filters) = np.random.default_rng(self), self
        x, residual = awkward(rng, (2, 13, 11, channels), 0.0001), awkward(rng, (2, 13, 11, filters), 0)
        shapes = (filters, channels, 3, 3), (16, filters, 3, 3), (16, filters, 3, 3)
        return x, residual, *(rng.standard_normal(shape, np.float32) for shape in shapes)

    def record(self, x, residual, weights, *later):
        x, residual = (primitives.copy(t.transpose(0, 3, 1, 2), inner=1) for t in (x, residual))
        y = convolution.convolve(x, weights, SQUARE, 1, BLOCK16)
        y = primitives.map(lambda a, b: scalar.maximum(a + b, 0.0), y, residual)
        return [y, *(convolution.convolve(y, w, SQUARE._replace(stride=(5, 5)), 1, BLOCK16) for w in later)]

    def is_tried(self, kernel):
        return block_tiles.shape_of(kernel).columns == self.filters


class Gradient(NamedTuple):
    """Of a padded convolution's weights."""

    channels: int
    filters: int
    pixels: tuple[int, int, int]

    def arrays(self):
        rng, (batch, *size) = np.random.default_rng(self[:2]), self.pixels
        return [rng.standard_normal((batch, count, *size), np.float32) for count in self[:2]]

    def record(self, x, dy):
        return [convolution.weight_gradient(x, dy, SQUARE, 1, BLOCK16)]

    def is_tried(self, kernel):
        return True


class Step(NamedTuple):
    """A convolution and both its gradients, whose x and dy are each rounded in two ways."""

    channels: int
    filters: int
    pixels: tuple[int, int, int]
    is_computed: bool = True  # whether x and dy come from maps, or are only read

    def arrays(self):
        rng, (batch, *size) = np.random.default_rng(self[:2]), self.pixels
        x, dy = (rng.standard_normal((batch, *size, count), np.float32) for count in self[:2])
        x[0, 0, 0, 1], dy[-1, -1, -1, 2], x[..., 3], dy[..., 4] = np.inf, np.nan, 0, -0.0
        return x, dy, rng.standard_normal((self.filters, self.channels, 3, 3), np.float32)

    def record(self, x, dy, weights):
        x, dy = (t.transpose(0, 3, 1, 2) for t in (x, dy))
        if self.is_computed:
            x, dy = (primitives.map(lambda a: a / (1 + abs(a) * 0.25), t) for t in (x, dy))
        y = convolution.convolve(x, weights, SQUARE, 1, BLOCK16)
        dx = convolution.input_gradient(dy, weights, SQUARE, x.shape[2:], 1, BLOCK16)
        return [y, dx, convolution.weight_gradient(x, dy, SQUARE, 1, BLOCK16)]


# Each length of a block and of a run, then columns that are no multiple of four
CHAINS = [Chain(128, 192), Chain(48, 96), Chain(32, 32), Chain(16, 144), Chain(60, 16), Chain(40, 135)]
# Blocks of 64, 32 and 16 pixels, with factors that lie along their channels or have to be copied
GRADIENTS = [Gradient(32, 136, (3, 7, 15)), Gradient(16, 40, (1, 4, 7)), Gradient(20, 24, (1, 3, 3))]
GRADIENTS += [Gradient(24, 19, (5, 7, 7))]
# Boxes of 64, 64, 32 and 16 pixels, and then boxes that reach past the edge
STEPS = [Step(128, 96, (8, 4, 8)), Step(32, 16, (2, 8, 8), False), Step(16, 48, (32, 1, 1)), Step(64, 32, (16, 1, 1))]
STEPS += [Step(64, 64, (4, 5, 5))]


def with_tile(device, tile, is_tried=lambda kernel: True):
    """Makes the device use the tile wherever it can. The mock's `tried` counts those kernels."""
    choose = device.choose_block_tile

    def chosen(kernel):
        fitting = block_tiles.candidates(block_tiles.shape_of(kernel), (tile.instruction,), device.shared_bytes)
        chosen.tried += (is_used := is_tried(kernel) and tile in fitting)
        return tile if is_used else choose(kernel)

    chosen.tried = 0
    return mock.patch.object(device, "choose_block_tile", chosen)
