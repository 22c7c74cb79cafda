"""Every tile of the GPU's contraction, split or not, has the reference's bits."""

import itertools

import numpy as np
import pytest
from support import assert_same_bits, awkward, open_or_skip, run

from isobrew.devices.gpu import tiles
from isobrew.ir import primitives, scalar

# rows, depth, columns, whether the left factor lies transposed: each way of loading it, with and without ragged edges
SHAPES = [(150, 544, 136, False), (132, 300, 70, True), (67, 515, 33, False)]
TRIALS = list(itertools.product(tiles.TILE_COSTS, [False, True]))


@pytest.mark.parametrize("name", ["opencl", "cuda"])
@pytest.mark.parametrize("trial", range(len(TRIALS)))
def test_a_tile_changes_no_bit(name, trial, monkeypatch):
    device, choice = open_or_skip(name), tiles.Choice(*TRIALS[trial])
    monkeypatch.setattr(device, "choose_tile", lambda kernel: choice)
    rng = np.random.default_rng(trial)
    # OpenCL on a CPU takes seconds to compile each, so there the shapes take turns.
    for rows, depth, columns, transposed in SHAPES if name == "cuda" else [SHAPES[trial % len(SHAPES)]]:
        shapes = (depth, rows) if transposed else (rows, depth), (depth, columns), (rows, columns)
        arrays = [awkward(rng, shape, 0.0003) for shape in shapes]

        def record(a, b, c, transposed=transposed):
            product = primitives.matmul(a.transpose(1, 0) if transposed else a, b)
            return [primitives.map(lambda x, y: scalar.maximum(x + y, 0.0), product, c)]

        assert_same_bits(*run(device, record, *arrays), *run("reference", record, *arrays))


def test_small_kernels_that_read_their_integers_from_memory(monkeypatch):
    def record(a, b):
        return [primitives.matmul(a, b)]

    device, arrays = open_or_skip("opencl"), np.random.default_rng(0).random((2, 9, 9), np.float32)
    monkeypatch.setattr(device, "is_bound_by_arguments", bool)
    monkeypatch.setattr(device, "launcher", lambda dispatches: (lambda: None) if not dispatches else pytest.fail())
    assert_same_bits(*run(device, record, *arrays), *run("reference", record, *arrays))
