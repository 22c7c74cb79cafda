"""Tests whether a device adds a block's products exactly. NVIDIA promises that for no tensor core."""

import numpy as np

from isobrew.devices.base import Device
from isobrew.devices.reference import ReferenceDevice
from isobrew.ir import primitives
from isobrew.ir.nodes import Blocks
from isobrew.ir.tensor import Tensor, Value
from isobrew.ir.types import FLOAT16, Array
from isobrew.plan.block_nodes import LENGTHS
from isobrew.plan.program import Program

LINES, BLOCKS = 96, 2
LIMIT = 2**12 - 1  # of a norm, so that no sum of products reaches 2^24


def _by_norm(shapes: Array) -> Array:
    """Each line as long as it may be, in wholes that float16 holds."""
    wholes = np.trunc(shapes * (LIMIT / np.sqrt((shapes * shapes).sum(axis=-1, keepdims=True))))
    return np.asarray(np.where(np.abs(wholes) > 2048, np.trunc(wholes / 2) * 2, wholes))


def worst_blocks(length: int, on_right: bool) -> tuple[Array, Array]:
    """Two factors of shape (LINES, BLOCKS, length). Lines of one number are alike, so their sums come near 2^24.

    A third have one sign, a third random or alternating signs, and a third one large whole among ones, whose
    products an adder loses if it aligns them to the largest with too few bits.
    """
    rng, third = np.random.default_rng(length), LINES // 3
    shapes = rng.uniform(0.5, 1, (LINES, BLOCKS, length))
    shapes[third : 2 * third : 2] *= rng.choice([-1, 1], (third // 2, BLOCKS, length))
    shapes[third + 1 : 2 * third : 2, :, 1::2] *= -1
    shapes[1::4] *= -1
    spikes = np.arange(length) == rng.integers(length, size=(third, BLOCKS, 1))
    ones = rng.choice([-1.0, 1.0, 1.0], spikes.shape)
    if not on_right:
        wholes = np.concatenate([_by_norm(shapes[:-third]), np.where(spikes, LIMIT - 1, ones)])
        return wholes, wholes
    peaks = np.sign(shapes) * rng.integers(2040, 2049, shapes.shape)
    magnitudes = np.trunc(shapes * (2 * LIMIT / np.abs(shapes).sum(axis=-1, keepdims=True)))
    peaks[-third:], magnitudes[-third:] = np.where(spikes, 2048, ones), np.where(spikes, 8124, ones)
    return peaks, magnitudes


def _sums(left: Tensor, right: Tensor, units: Tensor, on_right: bool) -> Tensor:
    shape = (LINES, LINES, *left.shape[1:])
    left, right = left.arranged(shape, [0, None, 1, 2]), right.arranged(shape, [None, 0, 1, 2])
    blocks = Blocks(units.arranged(shape, [None, 0, 1, None] if on_right else [0, None, 1, None]), 1, on_right)
    return primitives.contract(left, right, 0, 2, shape[:2], lambda sums: sums, blocks)


def sums_are_exact(device: Device) -> bool:
    """Each line has a unit of zero for one of its blocks, so that no rounding hides the other's last bit."""
    cases = [(length, on_right) for length in LENGTHS for on_right in (False, True)]
    units = np.eye(BLOCKS, dtype=np.float32)[np.arange(LINES) // 4 % BLOCKS]
    arrays = {Value(units.shape): units}
    (given_units,), outputs = arrays, []
    for length, on_right in cases:
        factors = {Value(each.shape, dtype=FLOAT16): each.astype(FLOAT16) for each in worst_blocks(length, on_right)}
        left, right = factors
        outputs.append(_sums(left.whole(), right.whole(), given_units.whole(), on_right))
        arrays |= factors

    def results(device: Device, runs: int) -> list[bytes]:
        inputs = {value: device.upload(array, value.dtype) for value, array in arrays.items()}
        executable, found = device.compile(Program(inputs, outputs)), []
        for _ in range(runs):
            executable.run()
            found += [device.download(placed).tobytes() for placed in executable.outputs]
        return found

    return results(device, 2) == 2 * results(ReferenceDevice(), 1)  # CUDA starts the second run another way
